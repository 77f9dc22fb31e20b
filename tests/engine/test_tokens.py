import numpy as np
import pytest

import fedjax_sim as fs


def test_a_token_that_the_model_does_not_know_is_refused():
    x, y = np.array([[0, 1], [2, 7], [1, 1]] * 2), np.array([0, 1, 2] * 2)
    clients = fs.partition.iid(fs.data.from_arrays(x, y, x[:3], y[:3]), 2)
    with pytest.raises(fs.InputError, match=r"token 7.*vocabulary"):
        fs.simulate(clients, fs.models.LSTM(classes=3, hidden=(4,)), rounds=1)
