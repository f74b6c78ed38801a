//! What the protocol does with fields and messages that it does not know.

use pinnace_attach::{Order, Reply, Request};
use serde_json::{from_value, json};

#[test]
fn unknown_fields_outside_a_rule_are_ignored() {
    let request = from_value(json!({"Attach": {"name": "web", "priority": 1}}));
    assert!(matches!(request, Ok(Request::Attach(attach)) if attach.name == "web"));
    let reply = from_value(json!({"Welcome": {
        "mac": [2, 0, 0, 0, 0, 1], "mtu": 1500, "addresses": [], "gateways": [],
        "alias": "192.0.2.1", "speed": 10,
    }}));
    assert!(matches!(reply, Ok(Reply::Welcome(network)) if network.mtu == 1500));
}

#[test]
fn a_rule_with_an_unknown_field_is_refused_wherever_it_appears() {
    for (field, is_known) in [("remote", true), ("source", false)] {
        let rule = json!({"protocol": 6, "port": 22, field: "192.0.2.0/24"});
        for list in ["rules", "grants"] {
            let request = from_value::<Request>(json!({"Attach": {list: [rule]}}));
            assert_eq!(request.is_ok(), is_known, "{request:?}");
        }
        for verb in ["Claim", "Release"] {
            let order = from_value::<Order>(json!({verb: rule}));
            assert_eq!(order.is_ok(), is_known, "{order:?}");
        }
    }
}

#[test]
fn an_unknown_message_is_refused() {
    assert!(from_value::<Order>(json!("Leave")).is_ok());
    assert!(from_value::<Order>(json!("Pause")).is_err());
}
