//! Keeps a table's indices up to date, with the settings that their owner chose.

mod builds;
mod health;
mod rebuild;
mod refresh;
mod retrain;
mod reuse;
mod vector_settings;
pub(super) mod vector_training;
