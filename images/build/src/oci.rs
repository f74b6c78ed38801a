//! An OCI image layout in a tar file. Its one layer holds a static tender and the image.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Seek, Write},
};

use pinnace_image::Description;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, Header};

const TENDER: &str = "pinnace-tender";
const IMAGE: &str = "site.img";
/// Where a Kubernetes secret, or certbot's folder, is to be mounted.
const CERTIFICATES: &str = "/tls";
/// The user and group `nobody`, as numbers, which need no /etc/passwd.
const USER: &str = "65534:65534";

/// The container's part of the configuration. Its ports need no privileges.
pub fn container_config(description: &Description) -> Value {
    let mut ports: Vec<_> = description
        .ports
        .iter()
        .map(|it| (if it.scheme == "https" { 8443 } else { 8080 }, it.number))
        .collect();
    if ports.is_empty() {
        ports.push((8080, 80));
    }
    let mut arguments: Vec<_> = ports
        .iter()
        .map(|(container_port, guest_port)| {
            format!("--publish=0.0.0.0:{container_port}:{guest_port}")
        })
        .collect();
    if description.domains.is_empty()
        && description.ports.iter().any(|it| it.scheme == "https")
        && !description.has_keys
    {
        arguments.push(format!("--cert={CERTIFICATES}"));
    }
    let exposed: serde_json::Map<_, _> = ports
        .iter()
        .map(|(container_port, _)| (format!("{container_port}/tcp"), json!({})))
        .collect();
    json!({
        "User": USER,
        "Entrypoint": [format!("/{TENDER}"), format!("/{IMAGE}")],
        "Cmd": arguments,
        "ExposedPorts": exposed,
        "WorkingDir": "/",
        "Labels": { "org.opencontainers.image.title": description.name },
    })
}

/// Writes the archive to `out`. `layer` is an empty scratch file. Nothing in the archive
/// depends on the time or the user.
pub fn write(
    tender: &[u8],
    mut image: File,
    container: Value,
    mut layer: File,
    out: &File,
) -> io::Result<()> {
    let mut files = Builder::new(HashingWriter(BufWriter::new(&layer), Sha256::new()));
    append(&mut files, TENDER, 0o555, tender.len() as u64, tender)?;
    image.rewind()?;
    append(&mut files, IMAGE, 0o444, image.metadata()?.len(), image)?;
    let HashingWriter(mut written, digest) = files.into_inner()?;
    written.flush()?;
    drop(written);
    layer.rewind()?;

    let mut archive = Builder::new(BufWriter::new(out));
    let mut blob = |kind: &str, digest: Sha256, len: u64, bytes: &mut dyn Read| {
        let digest: String = digest.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        append(&mut archive, &format!("blobs/sha256/{digest}"), 0o644, len, bytes)?;
        let kind = format!("application/vnd.oci.image.{kind}");
        io::Result::Ok(
            json!({ "mediaType": kind, "digest": format!("sha256:{digest}"), "size": len }),
        )
    };
    let layer = blob("layer.v1.tar", digest, layer.metadata()?.len(), &mut layer)?;
    let mut document = |kind, value: Value| {
        let text = value.to_string();
        blob(kind, Sha256::new_with_prefix(&text), text.len() as u64, &mut text.as_bytes())
    };
    let rootfs = json!({ "type": "layers", "diff_ids": [layer["digest"]] });
    let config =
        json!({ "architecture": "amd64", "os": "linux", "config": container, "rootfs": rootfs });
    let config = document("config.v1+json", config)?;
    let kind = "application/vnd.oci.image.manifest.v1+json";
    let manifest =
        json!({ "schemaVersion": 2, "mediaType": kind, "config": config, "layers": [layer] });
    let mut manifest = document("manifest.v1+json", manifest)?;
    manifest["annotations"] = json!({ "org.opencontainers.image.ref.name": "latest" });
    for (name, value) in [
        ("index.json", json!({ "schemaVersion": 2, "manifests": [manifest] })),
        ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" })),
    ] {
        let text = value.to_string();
        append(&mut archive, name, 0o644, text.len() as u64, text.as_bytes())?;
    }
    archive.into_inner()?.flush()
}

fn append(
    tar: &mut Builder<impl Write>,
    path: &str,
    mode: u32,
    len: u64,
    bytes: impl Read,
) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_mode(mode);
    header.set_size(len);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    tar.append_data(&mut header, path, bytes)
}

/// A writer that also hashes what passes through it.
struct HashingWriter<W>(W, Sha256);

impl<W: Write> Write for HashingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&len| self.1.update(&bytes[..len]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
