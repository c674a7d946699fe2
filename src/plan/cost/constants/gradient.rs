//! Weight gradients, transposed convolution and attention.
