//! RSA keys in PEM: PKCS#1 or PKCS#8, plain or encrypted. No error repeats any of a key.

use aws_lc_rs::{encoding::AsDer, rsa::KeyPair, signature::KeyPair as _};
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit, block_padding::Pkcs7};
use md5::{Digest, Md5};
use pkcs8::EncryptedPrivateKeyInfoRef;

const NO_PASSPHRASE: &str = "the key is encrypted; set auth.passphrase";
const WRONG_PASSPHRASE: &str = "the key cannot be decrypted; check auth.passphrase";
const UNKNOWN_CIPHER: &str = "the key is damaged or its cipher is too old; encrypt it with AES";

pub(crate) fn read(text: &[u8], passphrase: Option<&str>) -> Result<KeyPair, &'static str> {
    let blocks = pem::parse_many(text).unwrap_or_default();
    let mut keys = blocks.iter().filter(|it| it.tag().ends_with("PRIVATE KEY"));
    let block = keys.next().ok_or(
        "not a private key in PEM; give its whole text, from the BEGIN line to the END line",
    )?;
    let passphrase = passphrase.ok_or(NO_PASSPHRASE);
    let parse = |der: &[u8]| KeyPair::from_pkcs8(der).or_else(|_| KeyPair::from_der(der));
    let unusable = "not an RSA key of 2,048 to 8,192 bits, or damaged; make a new API key";
    if let Some(cipher) = block.headers().get("DEK-Info") {
        let der = decrypt_traditional(cipher, passphrase?, block.contents())?;
        parse(&der).map_err(|_| WRONG_PASSPHRASE)
    } else if block.tag() == "ENCRYPTED PRIVATE KEY" {
        let info =
            EncryptedPrivateKeyInfoRef::try_from(block.contents()).map_err(|_| UNKNOWN_CIPHER)?;
        let der = info.decrypt(passphrase?).map_err(|_| WRONG_PASSPHRASE)?;
        parse(der.as_bytes()).map_err(|_| unusable)
    } else {
        parse(block.contents()).map_err(|_| unusable)
    }
}

/// The public half, as X.509 encodes it.
pub(crate) fn public_der(key: &KeyPair) -> Option<Vec<u8>> {
    Some(key.public_key().as_der().ok()?.as_ref().to_vec())
}

/// As OCI's console shows it.
pub(crate) fn fingerprint(key: &KeyPair) -> Option<String> {
    Some(hex_pairs(&Md5::digest(public_der(key)?)))
}

pub(crate) fn hex_pairs(bytes: &[u8]) -> String {
    let pairs: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    pairs.join(":")
}

/// OpenSSL's older encryption, which Oracle's instructions for making a key have long produced.
fn decrypt_traditional(info: &str, passphrase: &str, data: &[u8]) -> Result<Vec<u8>, &'static str> {
    let (cipher, iv) = info.split_once(',').ok_or(UNKNOWN_CIPHER)?;
    let iv = hex::decode(iv.trim()).map_err(|_| UNKNOWN_CIPHER)?;
    let salt = iv.get(..8).ok_or(UNKNOWN_CIPHER)?;
    let round = |previous: &[u8]| Md5::digest([previous, passphrase.as_bytes(), salt].concat());
    let first = round(&[]);
    let key = [first, round(&first)].concat();
    let plain = match cipher.trim() {
        "AES-128-CBC" => decrypt::<aes::Aes128>(&key[..16], &iv, data),
        "AES-192-CBC" => decrypt::<aes::Aes192>(&key[..24], &iv, data),
        "AES-256-CBC" => decrypt::<aes::Aes256>(&key, &iv, data),
        "DES-EDE3-CBC" => decrypt::<des::TdesEde3>(&key[..24], &iv, data),
        _ => return Err(UNKNOWN_CIPHER),
    };
    plain.ok_or(WRONG_PASSPHRASE)
}

fn decrypt<C: BlockCipherDecrypt + KeyInit>(key: &[u8], iv: &[u8], data: &[u8]) -> Option<Vec<u8>> {
    let cipher = cbc::Decryptor::<C>::new_from_slices(key, iv).ok()?;
    cipher.decrypt_padded_vec::<Pkcs7>(data).ok()
}
