"""The kinds of workload that one process runs. The command checks workload files with this, without torch.

Each is the function of that name in operators.py or models.py. A number is the default of a whole-number
parameter; a tuple lists a parameter's choices, the default first.
"""

KINDS = {
    "gemm": {"size": 1024, "batch": 1},
    "convolution": {"batch": 8, "channels": 64, "size": 56, "kernel": 3, "groups": 1},
    "attention": {"batch": 2, "heads": 8, "length": 512, "head_size": 64},
    "elementwise": {"operators": ("arithmetic", "transcendental", "reduction"), "elements": 1_000_000},
    "lapack": {"routine": ("solve", "cholesky", "qr", "eigh", "svd"), "size": 512},
    "cnn": {"step": ("inference", "training"), "batch": 4, "size": 96, "channels": 32},
    "transformer": {
        "step": ("inference", "training"),
        "batch": 4,
        "length": 128,
        "heads": 4,
        "head_size": 64,
        "layers": 2,
    },
}
