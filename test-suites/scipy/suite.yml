# Not a test list: the manifest of this folder, and the `suite` of all its lists.
package: scipy
since: 1.8
preload: [scipy.linalg, scipy.sparse, scipy.special, numpy.testing, hypothesis]
plugins: []
# Its own CI spreads the tests of a file over processes.
split: true
