//! The product as users call it. One binary holds all these tests, as each takes long to link.

mod aggregate;
mod choosing;
mod cluster;
mod compatibility;
mod empty_periods;
mod events;
mod exactness;
mod examples;
mod expressions;
mod failures;
mod files;
mod fuzz;
mod gpu;
mod inspect;
#[cfg(feature = "kafka")]
mod kafka;
mod keys;
mod layouts;
mod live;
mod loops;
mod manual;
mod memory;
mod models;
mod order;
mod plot;
mod poisson;
mod random;
mod recovery;
mod releases;
mod replications;
mod reproducibility;
#[cfg(feature = "s3")]
mod s3;
mod sampling;
mod saved_files;
mod scans;
mod sharding;
mod softmax;
mod statistics;
mod support;
mod tables;
mod text;
mod uniform;
