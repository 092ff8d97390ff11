"""The shipped lists and the checks are consistent."""

import ast
from fnmatch import fnmatchcase

import pytest

from easybuild.teststep.lists.loader import load_list
from easybuild.teststep.lists.selectors import FileParts
from easybuild.teststep.packages.package import CHECKS
from easybuild.torchtools.suites.environment import SHIPPED

LISTS = {name: load_list(SHIPPED / f"{name}.yml") for name in ("structure", "minimal", "basic")}


def functions_of(path):
    nodes = ast.parse(path.read_text()).body
    return [node.name for node in nodes if isinstance(node, ast.FunctionDef) and node.name.startswith("test_")]


FUNCTIONS = [
    (f"{CHECKS}/{path.name}", name) for path in (SHIPPED / CHECKS).glob("test_*.py") for name in functions_of(path)
]
SELECTORS = [selector for group in LISTS["basic"].groups for selector in group.tests]


def test_basic_runs_every_check():
    assert len(FUNCTIONS) > 100
    assert [check for check in FUNCTIONS if not any(selector.covers(*check) for selector in SELECTORS)] == []


def test_each_selector_of_a_check_names_one_that_exists():
    # In a shipped list that would only be a warning, and for the GPU groups not even that on most machines.
    for selector in (each for each in SELECTORS if each.file.startswith(f"{CHECKS}/")):
        name, _, parameter = selector.name.partition("[")
        files = [
            file
            for file, function in FUNCTIONS
            if FileParts([selector.file]).matching(file) and fnmatchcase(function, name or "*")
        ]
        assert files, selector
        if files[0].endswith("test_nccl.py") and parameter:
            assert f'"{parameter.rstrip("]")}": ' in (SHIPPED / files[0]).read_text(), selector


@pytest.mark.parametrize("smaller, larger", [("structure", "minimal"), ("minimal", "basic")])
def test_each_list_begins_with_the_one_before(smaller, larger):
    first, second = ([group.name for group in LISTS[name].groups] for name in (smaller, larger))
    assert second[: len(first)] == first


def test_minimal_is_required_and_needs_none_of_pytorchs_tests():
    for group in LISTS["minimal"].groups:
        assert group.required
        assert all(selector.file.startswith(f"{CHECKS}/") for selector in group.tests)


def test_only_symmetric_memory_under_capture_may_fail_on_a_gpu():
    def may_fail(name):
        return any(known.test.covers("checks/test_nccl.py", name) for known in LISTS["basic"].known_failures)

    assert may_fail("test_two_gpus[captured_with_symmetric_memory]")
    assert not may_fail("test_two_gpus[captured_with_default_memory]")
    assert not may_fail("test_two_gpus[symmetric_sum]")
    assert not may_fail("test_two_gpus_run_symmetric_kernels_on_symmetric_memory_alone")


def test_only_the_unsigned_threshold_test_is_excused_for_new_numpy():
    def may_fail(dtype):
        name = f"TestUnaryUfuncsCPU::test_reference_numerics_normal_nn_functional_threshold_cpu_{dtype}"
        return any(known.test.covers("test_unary_ufuncs.py", name) for known in LISTS["basic"].known_failures)

    assert may_fail("uint8")
    assert not may_fail("float32")


def list_groups_of(file, name):
    def covers(selectors):
        return any(selector.covers(f"{file}.py", name) for selector in selectors)

    return [group.name for group in LISTS["basic"].groups if covers(group.tests) and not covers(group.exclude)]


SDPA = "test_scaled_dot_product_attention"


@pytest.mark.parametrize(
    "test",
    [
        f"test_transformers::TestTransformersCPU::{SDPA}_3D_input_dim_no_attn_mask_dropout_p_0_0_cpu",
        f"test_transformers::TestTransformersAcceleratorCPU::{SDPA}_batch_size_1_3D_input_dim_no_attn_mask_cpu",
        "test_transformers::TestTransformersAcceleratorCPU::test_transformerencoder_batch_first_True_training_True_cpu",
        "profiler/test_profiler::TestProfiler::test_kineto",
        "profiler/test_profiler::TestProfilerDeviceCPU::test_kineto_cpu",
        "nn/test_embedding::TestEmbeddingGeneric::test_embedding_sparse_basic",
        "test_type_promotion::TestTypePromotion::test_can_cast",
        "test_type_promotion::TestTypePromotionDeviceCPU::test_inplace_cpu",
        "test_linalg::TestLinalgSVDCPU::test_svd_cpu_float32",
        "test_nn::TestNN::test_LayerNorm_general",
        "test_torch::TestTorchGeneric::test_print",
        "test_jit::TestListCPU::test_list_sort_cpu",
    ],
)
def test_basic_follows_tests_into_renamed_classes(test):
    assert len(list_groups_of(*test.split("::", 1))) == 1


@pytest.mark.parametrize(
    "test",
    [
        f"test_transformers::TestTransformersAcceleratorCUDA::{SDPA}_batch_size_1_3D_input_dim_no_attn_mask_cuda",
        "profiler/test_profiler::TestProfilerDeviceCUDA::test_kineto_cuda",
        "profiler/test_profiler::TestProfilerDeviceCPU::test_kineto_profiler_api_cpu",
        "nn/test_embedding::TestEmbeddingNNDeviceTypeXPU::test_embedding_dense_grad_xpu",
        "nn/test_embedding::TestEmbeddingNN::test_large_tensors",
        "test_type_promotion::TestTypePromotionDeviceCUDA::test_inplace_cuda",
        "test_torch::TestTorchDeviceTypeCPU::test_cumsum_cpu",
        "test_torch::TestTorchCUDACUDA::test_anything_cuda",
        "test_torch::TestTorch::test_tensor_cycle_via_slots",
        "test_numpy_interop::TestNumPyInteropCPU::test_ndarray_astype_object_graph_break_cpu",
    ],
)
def test_basic_leaves_out_other_devices_and_costly_or_unreliable_tests(test):
    assert list_groups_of(*test.split("::", 1)) == []
