//! `pinnace inspect`.

use std::path::Path;

use pinnace_abi::archive::{Archive, Encoding};
use pinnace_image::{Manifest, solo5};
use pinnace_launch::{AnyImage, Error, open_image};
use pinnace_tender::printable;
use serde::Serialize;

use crate::{say, size::Size};

#[derive(Serialize)]
struct Report<'a> {
    manifest: &'a Manifest,
    hash: String,
    sizes: Sizes,
    files: Vec<File>,
}

#[derive(Serialize)]
struct Sizes {
    image: u64,
    unikernel: u64,
    site: u64,
}

#[derive(Serialize)]
struct File {
    path: String,
    #[serde(rename = "type")]
    media_type: String,
    size: u64,
    gzip: Option<u64>,
    brotli: Option<u64>,
}

pub fn inspect(path: &Path, json: bool) -> Result<(), Error> {
    let image = open_image(path)?;
    let hash = image.hash().map_err(|error| Error::Open(path.into(), error))?;
    let image = match image {
        AnyImage::Pinnace(image) => image,
        AnyImage::Solo5(image, _) => {
            show_solo5(&image, &hash, Size::of(path), json);
            return Ok(());
        }
    };
    let failed = |error| Error::Image(path.into(), error);
    image.check_archive().map_err(failed)?;
    let index = image
        .read_archive(pinnace_abi::archive::HEADER_LEN)
        .and_then(|header| image.read_archive(Archive::index_len(&header)));
    let index = index.map_err(failed)?;
    let archive = Archive::open_index(&index)
        .map_err(|_| failed(pinnace_image::Error::Damaged("its archive cannot be read")))?;
    let files = archive.files().filter(|file| !file.is_folder()).map(|file| {
        let len = |encoding| Some(file.stored_len(encoding)).filter(|&len| len > 0);
        File {
            path: format!("/{}", String::from_utf8_lossy(file.path)),
            media_type: printable(file.media_type),
            size: file.stored_len(Encoding::Identity),
            gzip: len(Encoding::Gzip),
            brotli: len(Encoding::Brotli),
        }
    });
    let extent = &image.archive.file;
    let sizes =
        Sizes { image: extent.end, unikernel: extent.start, site: extent.end - extent.start };
    let report = Report { manifest: &image.manifest, hash, sizes, files: files.collect() };
    if json {
        say!(stdout, "{:#}", serde_json::json!(report));
    } else {
        show(&report);
    }
    Ok(())
}

fn show_solo5(
    solo5::Image { target, devices, .. }: &solo5::Image,
    hash: &str,
    size: Size,
    json: bool,
) {
    let abi = solo5::ABI_VERSION;
    if json {
        let manifest = serde_json::json!({ "target": target, "abi": abi, "devices": devices });
        return say!(
            stdout,
            "{:#}",
            serde_json::json!({ "solo5": manifest, "hash": hash, "sizes": { "image": size.0 } })
        );
    }
    say!(stdout, "{:24} Solo5 {target}, ABI {abi}\n{:24} {size}", "target", "size");
    say!(stdout, "{:24} {hash}", "hash");
    for solo5::Device { name, kind, .. } in devices {
        say!(stdout, "{:24} {name}", format!("{kind} device"));
    }
}

fn show(Report { manifest, hash, sizes, files }: &Report<'_>) {
    let description = &manifest.description;
    let row = |name: &str, value: String| {
        say!(
            stdout,
            "{} {}",
            format_args!("{:24}", printable(name.as_bytes())),
            printable(value.as_bytes())
        )
    };
    row("name", description.name.clone());
    row("hash", hash.clone());
    row("unikernel", description.unikernel.clone());
    row("versions", format!("image format {}, guest ABI {}", manifest.format, manifest.abi));
    row(
        "size",
        format!(
            "{} (unikernel {}, site {})",
            Size(sizes.image),
            Size(sizes.unikernel),
            Size(sizes.site)
        ),
    );
    if let Some(memory) = description.memory_mib {
        row("memory", format!("{memory} MiB"));
    }
    if description.has_keys {
        row("keys", "baked in".into());
    }
    for (name, tables) in description.settings.as_object().into_iter().flatten() {
        let numbered = tables
            .as_array()
            .into_iter()
            .flatten()
            .zip(1..)
            .map(|(keys, number)| (format!("{name}.{number}"), keys));
        for (table, keys) in numbered.chain([(name.clone(), tables)]) {
            for (key, value) in keys.as_object().into_iter().flatten() {
                if !matches!(&*value.to_string(), "null" | "[]" | "{}") {
                    row(&format!("{table}.{key}"), value.to_string());
                }
            }
        }
    }
    say!(stdout, "\n{:>12} {:>10} {:>10}  {:32} path", "bytes", "gzip", "brotli", "type");
    for File { path, media_type, size, gzip, brotli } in files {
        let [gzip, brotli] =
            [gzip, brotli].map(|len| len.map_or("-".into(), |len| len.to_string()));
        say!(
            stdout,
            "{size:>12} {gzip:>10} {brotli:>10}  {media_type:32} {}",
            printable(path.as_bytes())
        );
    }
}
