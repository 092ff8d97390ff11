# Not a test list: the `suite` of all lists of this software.
package: scipy
since: 1.8
preload: [scipy.linalg, scipy.sparse, scipy.special, numpy.testing, hypothesis]
plugins: []
# Its own CI spreads the tests of a file over processes.
split: true
