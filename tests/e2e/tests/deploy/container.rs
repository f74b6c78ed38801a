//! The OCI archive, through skopeo and umoci to crun.

use std::fs;

use pinnace_e2e::{P256, Process, Testbed};
use serde_json::{Value, json};

/// Unpacks `site.tar`, and runs it as an ordinary user with nothing to write to and no capability.
fn run(bed: &Testbed, change: impl FnOnce(&mut Value)) -> Process {
    bed.run_ok("skopeo copy oci-archive:site.tar oci:layout:latest");
    bed.run_ok("umoci unpack --rootless --image layout bundle");
    assert_eq!(bed.run_ok("ls -A bundle/rootfs"), "pinnace-tender\nsite.img\n");
    assert!(
        !bed.run_ok("readelf --program-headers bundle/rootfs/pinnace-tender").contains("INTERP")
    );

    let mut config: Value = serde_json::from_slice(&bed.read("bundle/config.json")).unwrap();
    assert_eq!(config["process"]["user"]["uid"], 65534);
    (config["process"]["terminal"], config["process"]["capabilities"]) = (false.into(), json!({}));
    config["root"]["readonly"] = true.into();
    let only_user = json!([{ "containerID": 65534, "hostID": 1000, "size": 1 }]);
    (config["linux"]["uidMappings"], config["linux"]["gidMappings"]) =
        (only_user.clone(), only_user);
    config["mounts"].as_array_mut().unwrap().retain(|it| it["destination"] != "/etc/resolv.conf");
    change(&mut config);
    bed.write("bundle/config.json", config.to_string());
    bed.run_ok("chown -R 1000:1000 .");
    // The container needs no cgroup, and crun refuses to look at some machines' layout of them.
    let script = "mount -t tmpfs none /sys/fs/cgroup && exec setpriv --reuid 1000 --regid 1000 --clear-groups --pdeathsig TERM \
                  crun --root state run --bundle bundle site";
    Process::start(bed.command("unshare --mount sh -c").arg(script).env("HOME", bed.path("")))
}

#[test]
fn the_archive_is_reproducible_and_serves_https_without_privileges() {
    let bed = Testbed::new();
    bed.write("site/pinnace.toml", "[https]\n");
    bed.run_ok("pinnace build site -o site.tar --format oci");
    bed.run_ok("pinnace build site -o again.tar --format oci");
    bed.run_ok("cmp site.tar again.tar");
    let config: Value =
        serde_json::from_str(&bed.run_ok("skopeo inspect --config oci-archive:site.tar")).unwrap();
    assert_eq!(config["config"]["ExposedPorts"], json!({ "8080/tcp": {}, "8443/tcp": {} }));

    // As Kubernetes names them in a secret.
    bed.issue_certificate("tls", "localhost", P256, 30);
    bed.run_ok("mv tls/fullchain.pem tls/tls.crt");
    bed.run_ok("mv tls/privkey.pem tls/tls.key");
    let secret =
        json!({ "destination": "/tls", "source": bed.path("tls"), "options": ["rbind", "ro"] });
    let container = run(&bed, |config| config["mounts"].as_array_mut().unwrap().push(secret));
    container.wait_for("Serving on https://0.0.0.0:8443");
    assert_eq!(bed.curl("-L --cacert root.pem localhost:8080").status_and_text(), (200, "home\n"));
    bed.run_ok("pinnace build site -o site.img");
    bed.run_ok("cmp site.img bundle/rootfs/site.img");
    container.stop().assert(0, &["Finishing open connections"]);
}

#[test]
fn the_arguments_of_the_kubernetes_manifest_answer_its_probes() {
    let manifest = fs::read_to_string(crate::source("deploy/kubernetes/pinnace.yaml")).unwrap();
    let values = |start: &'static str| {
        manifest.lines().filter_map(move |line| line.trim().strip_prefix(start))
    };
    let bed = Testbed::new();
    bed.write("site/pinnace.toml", Vec::from_iter(values("#   ")).join("\n"));
    bed.run_ok("pinnace build site -o site.tar --format oci");
    let container = run(&bed, |config| {
        let arguments = config["process"]["args"].as_array_mut().unwrap();
        arguments.splice(2.., values("- --").map(|flag| format!("--{flag}").into()));
    });
    container.wait_for("Serving on ");
    let [http, metrics] = Vec::from_iter(values("containerPort: ")).try_into().unwrap();
    let probes: Vec<_> =
        values("path: ").map(|path| bed.curl(&format!("10.0.0.1:{http}{path}")).status).collect();
    assert_eq!(probes, [200, 200]);
    assert!(
        bed.curl(&format!("10.0.0.1:{metrics}/metrics"))
            .status_and_text()
            .1
            .contains("{class=\"2xx\"} 2\n")
    );
    container.stop().assert(0, &[]);
}
