# Not a test list: the manifest of this folder, and the `suite` of all its lists.
package: torchvision
since: 0.13
# No installation has its tests.
folder: test
# Its tests then leave out those that download.
variables: {CIRCLECI: "true"}
preload: [torchvision]
split: true
