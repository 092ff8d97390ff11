# Not a test list: what holds for all lists of this software.
# The folder of the sources that has the tests. A selector may begin with it.
folder: test
