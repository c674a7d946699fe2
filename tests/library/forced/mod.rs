//! A plan reports the modelled time of its own choices, whoever made them.

mod convolutions;
mod gradients;
mod products;
