import jax
import numpy as np

import fedjax_sim as fs


def test_a_run_that_is_first_read_inside_jit_still_predicts(config, tmp_path):
    x = fs.data.load("digits").x_test[:20]
    expected = fs.run(config, tmp_path / "run").predict(x)
    run = fs.load_run(tmp_path / "run")
    jax.jit(lambda x: run.model.apply(run.variables, x))(x)
    np.testing.assert_array_equal(run.predict(x), expected)
