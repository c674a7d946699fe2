//! What every floor uses.

pub mod limits;
pub mod stop;
pub mod text_file;
