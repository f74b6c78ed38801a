//! `pinnace build`.

use std::{
    env,
    path::{Path, PathBuf},
};

use pinnace_build::{BootFormat, Cache, Effort, mirage};
use pinnace_image::solo5::Target;
use pinnace_launch::{check_addresses, open_image};

use crate::{
    Error,
    arguments::{BuildArguments, Format},
    project::Project,
    say,
    size::Size,
};

static TENDER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/tender"));

pub fn run(arguments: &BuildArguments) -> Result<(), Error> {
    let BuildArguments {
        source, output, format, unikernel, bake_keys, ip, gateway, append, ..
    } = arguments;
    check_addresses(ip, gateway)?;
    let mut guest_arguments = pinnace_tender::guest_arguments(ip, gateway);
    guest_arguments.extend(append.iter().flat_map(|it| it.split_whitespace()).map(String::from));
    if matches!(format, Format::Elf | Format::Oci) && !guest_arguments.is_empty() {
        return Err(Error::usage(
            "--ip, --gateway and --append are for --format iso, raw and qcow2; an image gets them from pinnace run or its boot loader",
        ));
    } else if mirage::is_project(source) {
        return build_mirage(
            source,
            output,
            *format == Format::Elf
                && unikernel.is_none()
                && !bake_keys
                && arguments.domain.is_empty(),
        );
    }
    let mut project = Project::read(source, Some(output), &[], arguments.links.links())?;
    project.add_domains(&arguments.domain)?;
    project.choose_program(unikernel.as_deref())?;
    project.report_omissions();
    if *bake_keys {
        project.bake_keys()?;
    }
    let effort = if arguments.quick { Effort::Quick } else { Effort::Best };
    let cache = (!arguments.quick && !arguments.no_cache).then(open_cache).flatten();
    project.build(effort, cache.as_ref(), |build| match format {
        Format::Elf => build.to_path(output),
        Format::Iso => build.to_bootable(output, BootFormat::Iso, &guest_arguments),
        Format::Raw => build.to_bootable(output, BootFormat::Raw, &guest_arguments),
        Format::Qcow2 => build.to_bootable(output, BootFormat::Qcow2, &guest_arguments),
        Format::Oci => build.to_oci(output, TENDER),
    })?;
    let files = project.tree.files();
    let plural = if files == 1 { "" } else { "s" };
    say!(stdout, "Built {} with {files} file{plural}, {}", output.display(), Size::of(output));
    if *bake_keys {
        say!(stderr, "note: it holds private keys, so only you may read it");
    }
    Ok(())
}

/// The user's cache, where the XDG Base Directory Specification puts it. A build works without one.
fn open_cache() -> Option<Cache> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    Cache::open(&named.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("pinnace")).ok()
}

fn build_mirage(source: &Path, output: &Path, has_no_flags: bool) -> Result<(), Error> {
    let has_extension =
        |target: &Target| output.extension().is_some_and(|it| *it == *target.to_string());
    let Some(target) =
        [Target::Spt, Target::Hvt].into_iter().find(has_extension).filter(|_| has_no_flags)
    else {
        return Err(Error::usage(
            "the folder has a config.ml, so it is a MirageOS project; give it only -o NAME.spt or -o NAME.hvt, or add a pinnace.toml to pack its files",
        ));
    };
    mirage::build(source, target, output)?;
    open_image(output)?;
    say!(stdout, "Built {} for {target}, {}", output.display(), Size::of(output));
    Ok(())
}
