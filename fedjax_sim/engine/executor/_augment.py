"""Random shifts and flips of a batch of images."""

import jax
import jax.numpy as jnp

from fedjax_sim.data.dataset import Augmentation


def augment(images: jax.Array, key: jax.Array, how: Augmentation) -> jax.Array:
    """images: (B, H, W, C) not yet centred, so that a shift brings in black."""
    crop_key, flip_key = jax.random.split(key)
    if how.crop:
        padded = jnp.pad(images, ((0, 0), (how.crop, how.crop), (how.crop, how.crop), (0, 0)))
        corners = jax.random.randint(crop_key, (len(images), 2), 0, 2 * how.crop + 1)
        shape = images.shape[1:]
        images = jax.vmap(lambda image, at: jax.lax.dynamic_slice(image, (at[0], at[1], 0), shape))(padded, corners)
    if how.flip:
        images = jnp.where(jax.random.bernoulli(flip_key, shape=(len(images), 1, 1, 1)), images[:, :, ::-1], images)
    return images
