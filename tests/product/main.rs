//! The product as users call it. One binary holds all these tests, as each takes long to link.

mod compatibility;
mod events;
mod failures;
mod files;
mod memory;
mod poisson;
mod reproducibility;
mod sampling;
mod scans;
mod softmax;
mod support;
mod uniform;
