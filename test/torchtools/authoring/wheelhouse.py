"""Small wheels with the names, requirements and layout of the official ones."""

import zipfile

ARCHITECTURES = ("x86_64", "aarch64")
CPU, CUDA = "PyTorch-2.9.1-foss-2025a-whl.eb", "PyTorch-2.9.1-foss-2025a-CUDA-12.8.0-whl.eb"
FOR_CUDA_12 = [
    "nvidia-cublas-cu12==12.8.4.1", "nvidia-cudnn-cu12==9.10.2.21", "nvidia-nccl-cu12==2.27.5", "triton==3.5.1",
]  # fmt: skip
FOR_CUDA_13 = [
    "setuptools>=77.0.3", "sympy>=1.13.3", "cuda-toolkit[cublas,nvjitlink]==13.0.3", "cuda-bindings<14,>=13.0.3",
    "nvidia-cudnn-cu13==9.24.0.43", "nvidia-nccl-cu13==2.30.7", "triton~=3.8.0",
]  # fmt: skip


def native(architecture, python="cp313"):
    return f"{python}-{python}-manylinux_2_28_{architecture}"


class Wheelhouse:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def __call__(self, name, version, *requires, tags="py3-none-any", files=None, python=""):
        path = self.folder / f"{name}-{version}-{tags}.whl"
        fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requires)]
        if python:
            fields.append(f"Requires-Python: {python}")
        about = {
            "METADATA": "\n".join(["Metadata-Version: 2.1", *fields]),
            "WHEEL": f"Wheel-Version: 1.0\nTag: {tags}",
            "RECORD": "",
        }
        content = {f"{name}-{version}.dist-info/{key}": text for key, text in about.items()}
        with zipfile.ZipFile(path, "w") as wheel:
            for file, text in {**content, **(files or {f"{name}/__init__.py": ""})}.items():
                wheel.writestr(file, text)
        return path

    def add_torch(self, version, requires, cuda=None, architectures=ARCHITECTURES, python="cp313", more=None):
        files = {"torch/__init__.py": "", "torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}"}
        files.update(more or {})
        return [self("torch", version, *requires, tags=native(each, python), files=files) for each in architectures]

    def add_library(self, name, version, library, architectures=ARCHITECTURES, content=""):
        folder = f"nvidia/{name.split('_')[1]}"
        files = {f"{folder}/lib/{library}": content, f"{folder}/include/api.h": ""}
        for architecture in architectures:
            self(name, version, tags=f"py3-none-manylinux_2_27_{architecture}", files=files)

    def add_cuda_13(self, python="cp313"):
        """Add all wheels that FOR_CUDA_13 needs if CUDA comes from a module."""
        self("setuptools", "80.9.0")
        parts = ["cublas==13.1.1.3.*; extra == 'cublas'", "nvjitlink<14,>=13.0.88; extra == 'nvjitlink'"]
        self("cuda_toolkit", "13.0.3.0", *(f"nvidia-{each}" for each in [*parts, "npp==13.0.1.2.*; extra == 'npp'"]))
        self("cuda_pathfinder", "1.8.3", files={"cuda/pathfinder/__init__.py": ""})
        self.add_library("nvidia_cudnn_cu13", "9.24.0.43", "libcudnn.so.9")
        self.add_library("nvidia_nccl_cu13", "2.30.7", "libnccl.so.2")
        for tags in (native(each, python) for each in ARCHITECTURES):
            self("triton", "3.8.0", tags=tags)
            self("cuda_bindings", "13.5.1", "cuda-pathfinder", tags=tags, files={"cuda/bindings/__init__.py": ""})
