//! The grammar of benchdnn's command lines and batch files. What an option or a descriptor means is for the floors above.

mod batch_file;
pub mod filters;
pub mod input;
pub mod layout;
pub mod settings;
pub mod token;
pub mod value;
