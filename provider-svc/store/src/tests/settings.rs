//! Addresses and files, as people write them.

use std::fs;

use anyhow::Result;
use bulkhead_lab::{Authority, scratch_dir};

use crate::StoreSettings;

/// The same text, as editors and shells save it.
fn as_saved(text: &str) -> [Vec<u8>; 5] {
    let windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    [
        text.into(),
        format!("\n{text} \n\n").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into(),
    ]
}

#[test]
fn a_password_and_a_ca_are_read_however_they_were_saved() -> Result<()> {
    let (dir, authority) = (scratch_dir()?, Authority::new("store")?);
    let [password, ca] = ["password", "ca"].map(|name| dir.path().join(name));
    let load = || StoreSettings::new("rediss://store", Some(password.clone()), Some(ca.clone()));
    let pem = fs::read_to_string(authority.cert())?;
    for (secret, certificate) in as_saved("pä ss#\"%40").into_iter().zip(as_saved(&pem)) {
        fs::write(&password, secret)?;
        fs::write(&ca, certificate)?;
        let client = load()?.client()?;
        let login = client.get_connection_info().redis_settings();
        assert_eq!(login.password(), Some("pä ss#\"%40"));
    }
    let faults: [(_, &[u8], _); 6] = [
        (&ca, b"secret", "no PEM certificate"),
        (&ca, &pem.as_bytes()[..200], "cut short"),
        (&password, b" \n", "is empty"),
        (&password, b"user\nsecret\n", "several lines"),
        (&password, b"secret\xe4", "UTF-8"),
        (&password, b"s\0e\0c\0", "UTF-8"),
    ];
    for (file, contents, cause) in faults {
        fs::write(file, contents)?;
        let error = format!("{:#}", load().err().unwrap());
        let names_both = error.contains(cause) && error.contains(file.to_str().unwrap());
        assert!(names_both && !error.contains("secret"), "{error}");
    }
    Ok(())
}

#[test]
fn an_address_is_shown_without_its_user_and_a_bad_one_is_never_repeated() -> Result<()> {
    let dir = scratch_dir()?;
    let file = dir.path().join("password");
    fs::write(&file, "word")?;
    for (address, shown) in [
        (" REDIS://store \n", "redis://store"),
        ("rediss://secret@[::1]:6380/2", "rediss://[::1]:6380/2"),
    ] {
        let settings = StoreSettings::new(address, Some(file.clone()), None)?;
        assert_eq!(settings.address(), shown);
    }
    for (address, cause) in [
        ("", "redis://HOST:PORT"),
        ("secret:6379", "redis://HOST:PORT"),
        ("https://secret", "redis://HOST:PORT"),
        ("redis://store:99999", "redis://HOST:PORT"),
        ("redis://store?password=secret", "redis://HOST:PORT"),
        ("redis://user:12/secret@store", "redis://HOST:PORT"),
        ("rediss://store/#insecure", "redis://HOST:PORT"),
        ("redis://:secret@store", "--budget-store-password-file"),
        ("redis://secret@store", "--budget-store-password-file"),
    ] {
        let error = StoreSettings::new(address, None, None).err().unwrap();
        let error = format!("{error:#}");
        assert!(
            error.contains(cause) && !error.contains("secret"),
            "{error}"
        );
    }
    let error = StoreSettings::new("redis://store", None, Some(file))
        .err()
        .unwrap();
    assert!(error.to_string().contains("rediss://"), "{error}");
    Ok(())
}
