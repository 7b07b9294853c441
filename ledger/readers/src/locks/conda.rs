//! The locks of conda and pixi.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::{Yaml, YamlLoader};

use super::{Ecosystem, Lock, LockError, LockKind, Package, requirements};

/// Locks nest six levels deep; the loader recurses.
const DEEPEST: usize = 64;

fn conda(name: &str, version: Option<&str>) -> Package {
    Package {
        name: name.to_owned(),
        ecosystem: Ecosystem::Conda,
        version: version.map(str::to_owned),
        required: true,
        ..Package::default()
    }
}

/// A package's file is `NAME-VERSION-BUILD.conda`, and only the name may hold a dash.
fn from_url(url: &str) -> Option<Package> {
    let file = url.split('#').next()?.rsplit('/').next()?;
    let mut parts = file
        .strip_suffix(".conda")
        .or(file.strip_suffix(".tar.bz2"))?
        .rsplitn(3, '-')
        .map(|part| percent_decode_str(part).decode_utf8_lossy());
    let (build, version, name) = (parts.next()?, parts.next()?, parts.next()?);
    Some(Package {
        build: Some(build.into_owned()),
        ..conda(&name, Some(&version))
    })
}

/// A list of URLs under `@EXPLICIT`. conda-lock adds pip's packages as comments.
pub(super) fn explicit(text: &str) -> Result<Lock, LockError> {
    let mut packages = Vec::new();
    for (index, line) in text.lines().map(str::trim).enumerate() {
        if let Some(entry) = line.strip_prefix("# pip ") {
            packages.extend(requirements::requirement(entry));
        } else if !line.is_empty() && !line.starts_with(['#', '@']) {
            packages.push(from_url(line).ok_or(LockError::Line(index + 1))?);
        }
    }
    Ok(Lock {
        kind: LockKind::Conda,
        packages,
        complete: true,
    })
}

/// The first document of `text`. No tool writes aliases into a lock, and they could expand without bound.
fn load(text: &str) -> Result<Yaml, LockError> {
    let syntax = |error: yaml_rust2::ScanError| LockError::Syntax(error.to_string());
    let (mut parser, mut depth) = (Parser::new_from_str(text), 0);
    loop {
        let (event, place) = parser.next_token().map_err(syntax)?;
        match event {
            Event::StreamEnd => break,
            Event::SequenceStart(..) | Event::MappingStart(..) if depth < DEEPEST => depth += 1,
            Event::SequenceEnd | Event::MappingEnd => depth -= 1,
            Event::SequenceStart(..) | Event::MappingStart(..) | Event::Alias(_) => {
                return Err(LockError::Syntax(format!(
                    "line {} has an alias, or nests over {DEEPEST} deep",
                    place.line()
                )));
            }
            _ => {}
        }
    }
    Ok(YamlLoader::load_from_str(text)
        .map_err(syntax)?
        .into_iter()
        .next()
        .unwrap_or(Yaml::Null))
}

/// A version, which YAML may have read as a number.
fn scalar(value: &Yaml) -> Option<String> {
    match value {
        Yaml::String(text) | Yaml::Real(text) => Some(text.clone()),
        Yaml::Integer(number) => Some(number.to_string()),
        _ => None,
    }
}

fn items(list: &Yaml) -> impl Iterator<Item = &Yaml> {
    list.as_vec().into_iter().flatten()
}

fn fields(map: &Yaml) -> impl Iterator<Item = (&str, &Yaml)> {
    map.as_hash()
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| Some((key.as_str()?, value)))
}

/// `pixi.lock` or `conda-lock.yml`, which hold a solution for each environment and platform.
pub(super) fn solved(text: &str) -> Result<Lock, LockError> {
    let document = load(text)?;
    let mut sets: HashMap<&str, Vec<String>> = HashMap::new();
    for (environment, contents) in fields(&document["environments"]) {
        for (platform, members) in fields(&contents["packages"]) {
            for address in items(members).filter_map(address) {
                sets.entry(address)
                    .or_default()
                    .push(format!("{environment}/{platform}"));
            }
        }
    }
    let (kind, key) = if document["package"].is_badvalue() {
        (LockKind::Pixi, "packages")
    } else {
        (LockKind::Conda, "package")
    };
    let package = |(index, entry): (usize, &Yaml)| {
        let package = solved_package(entry).ok_or(LockError::Entry {
            number: index + 1,
            field: "name",
        })?;
        let sets = address(entry).and_then(|address| sets.get(address).cloned());
        let required = entry["optional"].as_bool() != Some(true);
        Ok(Package {
            sets: sets.unwrap_or_else(|| Vec::from_iter(scalar(&entry["platform"]))),
            required,
            ..package
        })
    };
    Ok(Lock {
        kind,
        packages: items(&document[key])
            .enumerate()
            .map(package)
            .collect::<Result<_, _>>()?,
        complete: true,
    })
}

/// What a pixi environment calls an entry by.
fn address(entry: &Yaml) -> Option<&str> {
    ["conda", "pypi", "conda_source", "url", "path"]
        .into_iter()
        .find_map(|key| entry[key].as_str())
}

fn solved_package(entry: &Yaml) -> Option<Package> {
    let version = scalar(&entry["version"]);
    let is_python = !entry["pypi"].is_badvalue()
        || entry["kind"].as_str() == Some("pypi")
        || entry["manager"].as_str() == Some("pip");
    match (entry["name"].as_str(), entry["conda_source"].as_str()) {
        (Some(name), _) if is_python => Some(Package::python(name, version.as_deref())),
        (Some(name), _) => Some(Package {
            build: scalar(&entry["build"]).or_else(|| from_url(address(entry)?)?.build),
            ..conda(name, version.as_deref())
        }),
        (None, Some(source)) => Some(conda(source.split(['[', ' ']).next()?, version.as_deref())),
        (None, None) => from_url(address(entry)?),
    }
}

/// An `environment.yml`, if it pins anything exactly: `numpy=1.26` is a range, `numpy=1.26.4=py312_0` a pin.
pub(super) fn exported(text: &str) -> Option<Lock> {
    let document = load(text).ok()?;
    let mut packages = Vec::new();
    for entry in items(&document["dependencies"]) {
        packages.extend(
            items(&entry["pip"])
                .filter_map(Yaml::as_str)
                .filter_map(requirements::requirement),
        );
        let Some(spec) = entry.as_str().and_then(|spec| spec.rsplit("::").next()) else {
            continue;
        };
        let (name, rest) = spec.split_at(
            spec.find(['=', '<', '>', '!', '~', ' ', '['])
                .unwrap_or(spec.len()),
        );
        let fields: Vec<&str> = rest.trim().split('=').collect();
        let build = match fields[..] {
            ["", "", _, build] => Some(build),
            ["", version, build] if !version.is_empty() => Some(build),
            _ => None,
        };
        let version = match fields[..] {
            ["", "", version] | ["", "", version, _] | ["", version, _]
                if !version.contains(['*', ',', '|']) =>
            {
                Some(version)
            }
            _ => None,
        };
        packages.push(Package {
            build: build.map(str::to_owned),
            ..conda(name, version)
        });
    }
    packages
        .iter()
        .any(|package| package.version.is_some())
        .then_some(Lock {
            kind: LockKind::Conda,
            packages,
            complete: false,
        })
}
