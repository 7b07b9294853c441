//! Results and speed, from files and from recorded commands.
