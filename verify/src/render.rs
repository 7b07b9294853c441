//! Reports as text, JSON, Markdown, JUnit and HTML.
