//! The product as users call it. One binary holds all these tests, as each takes long to link.

mod failures;
mod files;
mod memory;
mod reproducibility;
mod sampling;
mod softmax;
mod support;
