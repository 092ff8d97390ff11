# Not a test list: the `suite` of all lists of this software.
package: numpy
since: 1.22
# The selection is that of numpy.test() and of the stock test step.
options: [-m, not slow, --assert=plain]
# A test of numpy.ma counts on another file having imported mrecords.
preload: [numpy, numpy.testing, numpy.random, numpy.ma.mrecords, hypothesis]
plugins: []
