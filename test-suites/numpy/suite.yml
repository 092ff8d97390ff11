# Not a test list: the `suite` of all lists of this software.
package: numpy
since: 1.22
# As numpy.test() and the stock test step select.
options: [-m, not slow]
plugins: []
