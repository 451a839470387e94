import numpy as np
import pytest

from kerasnames.models import numpy_ops


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (numpy_ops.sigmoid, [(3, 5)]),
        (numpy_ops.tanh, [(3, 5)]),
        (numpy_ops.softmax, [(3, 5)]),
        (numpy_ops.add_product, [(4, 1, 2, 3, 5), (1, 2, 3, 5), (1, 2, 5, 20)]),
    ],
)
def test_op_neither_modifies_nor_aliases_its_arguments(function, shapes):
    arguments = [np.random.default_rng(0).random(shape, np.float32) for shape in shapes]
    copies = [argument.copy() for argument in arguments]

    result = function(*arguments)

    for argument, copy in zip(arguments, copies, strict=True):
        np.testing.assert_array_equal(argument, copy)
        assert not np.shares_memory(result, argument)


@pytest.mark.filterwarnings("error")
def test_tanh_matches_numpy_where_exp_overflows():
    values = np.float32([-3e38, -200, *np.linspace(-12, 12, 999), 200, 3e38])

    np.testing.assert_allclose(numpy_ops.tanh(values), np.tanh(values), atol=3e-7)
