//! Chat templates, rendered as transformers renders them.

use std::sync::{Arc, OnceLock};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, ErrorKind};
use regex::Regex;
use serde_json::{Map, Value};

/// Steps that one chat may take: thousands of times what a long one does, and still only seconds.
const FUEL: u64 = 50_000_000;

pub struct Templates {
    /// Names and sources.
    sources: Vec<(String, String)>,
    /// Compiled on first use, since a faulty template must not stop a run that has no chat.
    compiled: OnceLock<Result<Environment<'static>, String>>,
    /// Read once, so that all the prompts of a run agree.
    now: Arc<OnceLock<jiff::ZonedDateTime>>,
}

impl Templates {
    /// From the text of one template, or a list of named ones.
    pub fn new(templates: &Value) -> Self {
        let named = |entry: &Value| {
            Some((
                entry["name"].as_str()?.to_owned(),
                entry["template"].as_str()?.to_owned(),
            ))
        };
        let sources = match templates {
            Value::String(source) => vec![("default".to_owned(), source.clone())],
            other => other
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(named)
                .collect(),
        };
        Self {
            sources,
            compiled: OnceLock::new(),
            now: Arc::default(),
        }
    }

    fn choose(&self, has_tools: bool) -> Option<&(String, String)> {
        let named = |name: &str| self.sources.iter().find(|source| source.0 == name);
        named("tool_use").filter(|_| has_tools).or(named("default"))
    }

    pub fn source(&self, has_tools: bool) -> Option<&str> {
        self.choose(has_tools).map(|(_, source)| source.as_str())
    }

    pub fn date_used(&self) -> Option<String> {
        self.now.get().map(|now| now.date().to_string())
    }

    pub fn render(&self, context: &Map<String, Value>) -> Result<String, String> {
        let (name, _) = self
            .choose(!context["tools"].is_null())
            .ok_or("this model has no chat template")?;
        let failed = |error: Error| format!("the chat template failed: {error}");
        let environment = self
            .compiled
            .get_or_init(|| self.compile().map_err(failed))
            .as_ref()?;
        environment
            .get_template(name)
            .and_then(|template| template.render(Serde(context)))
            .map_err(failed)
    }

    fn compile(&self) -> Result<Environment<'static>, Error> {
        let mut environment = Environment::new();
        environment.set_syntax(
            SyntaxConfig::builder()
                .trim_blocks(true)
                .lstrip_blocks(true)
                .build()?,
        );
        environment.set_fuel(Some(FUEL));
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_test("iterable", |value: &minijinja::Value| {
            !value.is_none() && value.try_iter().is_ok()
        });
        environment.set_formatter(|out, state, value| match as_float(value) {
            Some(number) => Ok(out.write_str(&python_float(number))?),
            None => minijinja::escape_formatter(out, state, value),
        });
        environment.add_filter("tojson", to_json);
        environment.add_function("raise_exception", |message: String| {
            Err::<String, _>(invalid(message))
        });
        let now = Arc::clone(&self.now);
        environment.add_function("strftime_now", move |format: String| {
            let now = now
                .get_or_init(|| jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC));
            jiff::fmt::strtime::format(format, now).map_err(invalid)
        });
        // transformers' own tag only marks the assistant's text.
        let generation =
            Regex::new(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})").map_err(invalid)?;
        for (name, source) in &self.sources {
            environment.add_template_owned(
                name.clone(),
                generation
                    .replace_all(source, "${1}${2}with${3}")
                    .into_owned(),
            )?;
        }
        Ok(environment)
    }
}

fn as_float(value: &minijinja::Value) -> Option<f64> {
    let is_float = value.is_number() && !value.is_integer();
    is_float.then(|| f64::try_from(value.clone()).ok())?
}

fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

/// Python's `json.dumps`. The built-in filter escapes HTML and leaves out the spaces.
fn to_json(value: &minijinja::Value, options: Kwargs) -> Result<String, Error> {
    let indent: Option<usize> = options.get("indent")?;
    let separators: Option<Vec<String>> = options.get("separators")?;
    let (comma, colon) = match separators.as_deref() {
        Some([comma, colon]) => (comma.as_str(), colon.as_str()),
        _ => (if indent.is_some() { "," } else { ", " }, ": "),
    };
    let mut value = serde_json::to_value(value).map_err(invalid)?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        value.sort_all_objects();
    }
    let text = Dumps {
        indent: indent.map(|width| " ".repeat(width.min(64))),
        comma,
        colon,
    }
    .write(&value, 0);
    let ascii = options.get::<Option<bool>>("ensure_ascii")? == Some(true);
    options.assert_all_used()?;
    let escape = |unit: u16| {
        if unit < 0x7f {
            char::from(unit as u8).to_string()
        } else {
            format!("\\u{unit:04x}")
        }
    };
    Ok(if ascii {
        text.encode_utf16().map(escape).collect()
    } else {
        text
    })
}

struct Dumps<'a> {
    indent: Option<String>,
    comma: &'a str,
    colon: &'a str,
}

impl Dumps<'_> {
    fn write(&self, value: &Value, depth: usize) -> String {
        let field = |(key, item): (&String, _)| {
            format!(
                "{}{}{}",
                Value::from(key.as_str()),
                self.colon,
                self.write(item, depth + 1)
            )
        };
        let (open, items, close): (_, Vec<_>, _) = match value {
            Value::Array(items) if !items.is_empty() => (
                '[',
                items
                    .iter()
                    .map(|item| self.write(item, depth + 1))
                    .collect(),
                ']',
            ),
            Value::Object(fields) if !fields.is_empty() => {
                ('{', fields.iter().map(field).collect(), '}')
            }
            Value::Number(number) if number.is_f64() => {
                return number.as_f64().map(python_float).unwrap_or_default();
            }
            other => return other.to_string(),
        };
        let line = |depth| {
            self.indent.as_ref().map_or(String::new(), |indent| {
                format!("\n{}", indent.repeat(depth))
            })
        };
        format!(
            "{open}{}{}{}{close}",
            line(depth + 1),
            items.join(&format!("{}{}", self.comma, line(depth + 1))),
            line(depth)
        )
    }
}

/// Rust's debug form changes to an exponent where Python's does, but gives it no sign or padding.
fn python_float(number: f64) -> String {
    let text = format!("{number:?}");
    match text
        .split_once('e')
        .and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?)))
    {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(source: &str, tools: Value) -> Result<String, String> {
        Templates::new(&source.into()).render(json!({"tools": tools}).as_object().unwrap())
    }

    #[test]
    fn json_is_written_as_python_writes_it() {
        let tools = json!({"z": "<é>", "a": [1, 2.0, 1e-5, {}], "n": null});
        let dumps = |options: &str| {
            render(
                &format!("{{{{ tools | tojson({options}) }}}}"),
                tools.clone(),
            )
            .unwrap()
        };
        assert_eq!(
            dumps(""),
            r#"{"z": "<é>", "a": [1, 2.0, 1e-05, {}], "n": null}"#
        );
        assert_eq!(
            dumps("separators=(',', ':'), sort_keys=true, ensure_ascii=true"),
            r#"{"a":[1,2.0,1e-05,{}],"n":null,"z":"<\u00e9>"}"#
        );
        assert_eq!(
            render("{{ tools | tojson(indent=2) }}", json!([{"a": 1}])).unwrap(),
            "[\n  {\n    \"a\": 1\n  }\n]"
        );
    }

    #[test]
    fn blocks_leave_no_blank_lines_and_python_methods_work() {
        let source = "  {% generation %}\n{{ tools.strip().split('/')[::-1] | join('+') }}\n  {% endgeneration %}\n.";
        assert_eq!(render(source, json!(" a/b ")).unwrap(), "b+a\n.");
    }

    #[test]
    fn none_and_floats_behave_as_in_jinja() {
        let source =
            "{{ 'yes' if tools is iterable else 'no' }} {{ 1e-5 }} {{ 1e16 }} {{ 2.0 }} {{ 3 }}";
        assert_eq!(render(source, Value::Null).unwrap(), "no 1e-05 1e+16 2.0 3");
        assert!(render(source, json!([])).unwrap().starts_with("yes"));
    }

    #[test]
    fn a_template_can_refuse() {
        assert!(
            render("{{ raise_exception('Roles must alternate') }}", Value::Null)
                .unwrap_err()
                .contains("Roles must alternate")
        );
    }
}
