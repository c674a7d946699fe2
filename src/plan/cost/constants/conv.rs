//! Direct and Winograd convolution.
