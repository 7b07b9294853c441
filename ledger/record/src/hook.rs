//! The Python start-up hook, and the reading of what it reports.
