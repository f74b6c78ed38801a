//! The encoding against bytes that Pinnace 0.1.0 wrote into images.

#![cfg(test)]

use pinnace_settings::{Config, DecodeError, Https, Metrics, Route, Settings};

/// The settings of a site with no `pinnace.toml`.
const DEFAULTS: &[u8] = include_bytes!("release/defaults.bin");
const EVERY_KEY: &[u8] = include_bytes!("release/every-key.bin");

#[test]
fn released_settings_decode_to_what_their_toml_says() {
    #[derive(serde::Deserialize)]
    struct Tables {
        http: Settings,
        https: Option<Https>,
        metrics: Option<Metrics>,
        route: Vec<Route>,
    }
    let Tables { http, https, metrics, route } =
        toml::from_str(include_str!("release/every-key.toml")).unwrap();
    let decoded = Config::from_bytes(EVERY_KEY).unwrap();
    let baked_keys = EVERY_KEY[EVERY_KEY.len() - decoded.baked_keys.len()..].to_vec();
    assert!(baked_keys.len() > 400);
    assert_eq!(Settings::from_bytes(EVERY_KEY).as_ref(), Ok(&http));
    assert_eq!(
        decoded,
        Config { http, https, metrics, routes: route, baked_keys, ..Config::default() }
    );
    assert_eq!(decoded.check(), Ok(()));
    assert_eq!(Config::from_bytes(DEFAULTS), Ok(Config::default()));
}

#[test]
fn settings_encode_to_the_released_bytes_and_then_their_version() {
    for released in [DEFAULTS, EVERY_KEY] {
        let config = Config::from_bytes(released).unwrap();
        assert_eq!(config.to_bytes(), [released, &[1]].concat());
        assert_eq!(Config::from_bytes(&config.to_bytes()), Ok(config));
    }
}

#[test]
fn the_keys_of_version_2_follow_in_a_section_of_their_own() {
    let mut config = Config::from_bytes(EVERY_KEY).unwrap();
    config.http.h2c = true;
    assert_eq!(config.to_bytes(), [EVERY_KEY, &[2, 1, 0]].concat());
    config.https.as_mut().unwrap().http2 = false;
    assert_eq!(config.to_bytes(), [EVERY_KEY, &[2, 1, 1]].concat());
    assert_eq!(Config::from_bytes(&config.to_bytes()), Ok(config));
}

#[test]
fn a_later_version_is_refused_with_both_numbers() {
    let error = Config::from_bytes(&[EVERY_KEY, &[9], b"later keys"].concat()).unwrap_err();
    assert_eq!(error, DecodeError::UnknownVersion(9));
    assert!(error.to_string().contains("of version 9, and its program reads up to version 4"));
}

#[test]
fn truncated_or_overlong_settings_are_damaged() {
    for len in 0..EVERY_KEY.len() {
        assert_eq!(Config::from_bytes(&EVERY_KEY[..len]), Err(DecodeError::Damaged), "{len}");
    }
    for tail in [&[0][..], &[0x80], &[1, 0], &[2], &[2, 0, 0, 0]] {
        assert_eq!(Config::from_bytes(&[DEFAULTS, tail].concat()), Err(DecodeError::Damaged));
    }
}
