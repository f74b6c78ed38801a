//! `pinnace new`.

use std::path::Path;

use crate::{
    Error,
    arguments::Template,
    say,
    sources::{self, write},
};

/// The files of every new project. `NAME` in them stands for the project's name.
const TEMPLATE: [(&str, &str); 4] = [
    (".gitignore", include_str!("../../../images/template/gitignore")),
    ("Cargo.toml", include_str!("../../../images/template/Cargo.toml.in")),
    ("pinnace.toml", include_str!("../../../images/template/pinnace.toml")),
    ("site/index.html", include_str!("../../../images/template/site/index.html")),
];

/// The dependencies and the program of a project.
fn variable_parts(template: Template) -> (&'static str, &'static str) {
    match template {
        Template::Axum => (
            include_str!("../../../images/template/axum/dependencies.toml"),
            include_str!("../../../images/template/axum/main.rs"),
        ),
        Template::Handler => (
            include_str!("../../../images/template/handler/dependencies.toml"),
            include_str!("../../../images/template/handler/main.rs"),
        ),
    }
}

/// The project names that Cargo reserves for its own folders and crates.
const RESERVED: [&str; 8] =
    ["alloc", "build", "core", "deps", "examples", "incremental", "std", "test"];

pub fn run(folder: &Path, template: Template) -> Result<(), Error> {
    let name = folder.file_name().and_then(|name| name.to_str()).filter(|name| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    });
    let Some(name) = name else {
        return Err(Error::usage(
            "a project's name is letters, digits, - and _, and starts with a letter",
        ));
    };
    if RESERVED.contains(&name) || name.starts_with("pinnace-") {
        return Err(Error::usage(format!(
            "the name {name} is taken by Cargo or Pinnace; choose another"
        )));
    } else if folder.symlink_metadata().is_ok()
        && !folder.read_dir().is_ok_and(|mut inside| inside.next().is_none())
    {
        return Err(Error::Exists(folder.into()));
    }
    let (dependencies, program) = variable_parts(template);
    TEMPLATE.iter().chain(&[("src/main.rs", program)]).try_for_each(|(path, text)| {
        write(
            &folder.join(path),
            text.replace("DEPENDENCIES", dependencies).replace("NAME", name).as_bytes(),
        )
    })?;
    sources::install(folder)?;
    say!(
        stdout,
        "Made {folder:?}; its handlers are in src/main.rs, and `pinnace run {folder:?}` serves it"
    );
    Ok(())
}
