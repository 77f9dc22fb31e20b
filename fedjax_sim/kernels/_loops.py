"""The body of a `scan`, sorted by when each of its equations can run."""

from collections.abc import Sequence
from typing import Any

from jax import Array
from jax.extend.core import JaxprEqn, Literal, primitives

from fedjax_sim.kernels._graph import Atom, is_float32, shape_of
from fedjax_sim.kernels._products import MATRICES
from fedjax_sim.kernels.equations import bodies, evaluate, read


class Loop:
    """Attributes: `carried` and `inputs` are the body's variables for the carry and for one step's inputs."""

    def __init__(self, scan: JaxprEqn) -> None:
        self.params, self.body = scan.params, bodies(scan)[0]
        if "ft_in" in self.params:  # newer JAX holds the operands' structure in place of their counts
            constants, carried, _ = map(len, self.params["ft_in"].unpack())
        else:
            constants, carried = self.params["num_consts"], self.params["num_carry"]
        self.carried = self.body.invars[constants : constants + carried]
        self.inputs = self.body.invars[constants + carried :]
        self._known = {*self.body.constvars, *self.body.invars[:constants]}
        self._fixed: list[JaxprEqn] = []
        self.varying: list[JaxprEqn] = []
        for eqn in self.body.eqns:
            if all(map(self.is_fixed, eqn.invars)):
                self._fixed.append(eqn)
                self._known.update(eqn.outvars)
            else:
                self.varying.append(eqn)

    def is_fixed(self, atom: Atom) -> bool:
        """Whether it is the same at every step."""
        return isinstance(atom, Literal) or atom in self._known

    def is_dense(self, eqn: JaxprEqn) -> bool:
        """Whether it multiplies rows by fixed weights."""
        if eqn.primitive is not primitives.dot_general_p or eqn.params["dimension_numbers"] != MATRICES:
            return False
        matrices = all(len(shape_of(atom)) == 2 for atom in eqn.invars)
        return matrices and is_float32(*eqn.invars, *eqn.outvars) and self.is_fixed(eqn.invars[1])

    def values_before(self, operands: Sequence[Array]) -> dict[Any, Any]:
        """By the body's variable: the first carry, the inputs of all steps, and whatever is fixed."""
        values = dict(zip(self.body.invars, operands, strict=True))
        values.update(zip(self.body.constvars, self.params["jaxpr"].consts, strict=True))
        for eqn in self._fixed:
            values.update(zip(eqn.outvars, evaluate(eqn, read(values, eqn.invars), eqn.params), strict=True))
        return values
