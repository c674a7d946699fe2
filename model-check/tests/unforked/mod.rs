//! A process that never forks.

#[derive(Clone, Copy)]
pub struct Process;

impl Process {
    pub fn current() -> Process {
        Process
    }

    pub fn is_current(self) -> bool {
        true
    }
}
