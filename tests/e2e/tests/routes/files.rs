//! The types and encodings with which files are packed.

use pinnace_e2e::{GUEST, Testbed};

use crate::serve;

#[test]
fn files_that_come_compressed_are_used_as_such_and_a_charset_follows_the_contents() {
    let bed = Testbed::new();
    let text = "console.log('→');".repeat(100);
    for name in ["only.js", "both.js", "stale.js", "a.svg", "data.tar"] {
        bed.write(format!("site/{name}"), &text);
    }
    bed.run_ok("gzip -1 site/only.js site/a.svg site/data.tar");
    bed.run_ok("gzip -1 -k site/both.js site/stale.js");
    bed.run_ok("mv site/a.svg.gz site/a.svgz");
    for (name, bytes) in [
        ("stale.js", "new".as_bytes()),
        ("broken.js.gz", b"no"),
        ("a.css", "→".as_bytes()),
        ("old.txt", b"caf\xe9"),
    ] {
        bed.write(format!("site/{name}"), bytes);
    }
    let _server = serve(&bed, "", "");
    for (name, source) in
        [("only.js", "only.js.gz"), ("both.js", "both.js.gz"), ("a.svgz", "a.svgz")]
    {
        let response = bed.curl(&format!("-H Accept-Encoding:gzip {GUEST}/{name}"));
        assert!(
            response.header("content-encoding") == "gzip"
                && response.body == bed.read(&format!("site/{source}")),
            "{name}"
        );
        assert_eq!(bed.curl(&format!("{GUEST}/{name}")).status_and_text(), (200, &*text));
    }
    assert_eq!(bed.curl(&format!("--compressed {GUEST}/stale.js")).status_and_text(), (200, "new"));
    assert_eq!(
        ["data.tar", "broken.js"].map(|it| bed.curl(&format!("{GUEST}/{it}")).status),
        [404; 2]
    );
    for (name, kind) in [
        ("a.svgz", "image/svg+xml"),
        ("only.js", "text/javascript; charset=utf-8"),
        ("only.js.gz", "application/gzip"),
        ("a.css", "text/css; charset=utf-8"),
        ("old.txt", "text/plain"),
    ] {
        assert_eq!(bed.curl(&format!("{GUEST}/{name}")).header("content-type"), kind);
    }
}

#[test]
fn the_types_of_what_web_tools_write_are_those_of_the_shared_database() {
    let bed = Testbed::new();
    let extensions = "html xhtml css js mjs json jsonld geojson svg png jpg gif webp avif jxl bmp woff woff2 ttf txt md csv ics vcf vtt rss atom \
        toml pdf epub zip gz xz zst deb rpm mp3 m4a ogg flac mp4 m4v webm m3u8 glb gltf stl ktx2 ipynb sql docx";
    extensions.split_whitespace().for_each(|it| bed.write(format!("site/a.{it}"), "a"));
    let _server = serve(&bed, "", "");
    let [globs, aliases] = ["globs2", "aliases"]
        .map(|it| std::fs::read_to_string(format!("/usr/share/mime/{it}")).unwrap());
    for extension in extensions.split_whitespace() {
        let response = bed.curl(&format!("{GUEST}/a.{extension}"));
        let ours = response.header("content-type").split(';').next().unwrap();
        let canonical =
            aliases.lines().find_map(|it| it.strip_prefix(&format!("{ours} "))).unwrap_or(ours);
        assert!(
            globs.lines().any(|it| it.ends_with(&format!(":{canonical}:*.{extension}"))),
            "{extension} is {ours}"
        );
    }
}
