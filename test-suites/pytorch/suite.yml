# Not a test list: the `suite` of all lists of this software.
package: torch
folder: test
since: 2.1
adapter: easybuild.torchtools.suites.adapter:PyTorch
