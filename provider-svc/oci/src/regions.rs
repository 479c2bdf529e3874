//! The spellings of regions, and the domains of realms.

/// The three-letter keys of the commercial realm. In others, `regionKey` gives the key.
const KEYS: &str = "\
    aga=us-saltlake-2 ams=eu-amsterdam-1 arn=eu-stockholm-1 auh=me-abudhabi-1 bog=sa-bogota-1 \
    bom=ap-mumbai-1 cdg=eu-paris-1 cwl=uk-cardiff-1 dxb=me-dubai-1 fra=eu-frankfurt-1 \
    gru=sa-saopaulo-1 hsg=ap-batam-1 hyd=ap-hyderabad-1 iad=us-ashburn-1 icn=ap-seoul-1 \
    jbp=ap-kulai-2 jed=me-jeddah-1 jnb=af-johannesburg-1 kix=ap-osaka-1 lej=af-casablanca-1 \
    lhr=uk-london-1 lin=eu-milan-1 mad=eu-madrid-1 mel=ap-melbourne-1 mrs=eu-marseille-1 \
    mty=mx-monterrey-1 mtz=il-jerusalem-1 nrq=eu-turin-1 nrt=ap-tokyo-1 onm=ap-delhi-1 \
    ord=us-chicago-1 orf=eu-madrid-3 phx=us-phoenix-1 qro=mx-queretaro-1 ruh=me-riyadh-1 \
    scl=sa-santiago-1 sin=ap-singapore-1 sjc=us-sanjose-1 syd=ap-sydney-1 vap=sa-valparaiso-1 \
    vcp=sa-vinhedo-1 xsp=ap-singapore-2 yny=ap-chuncheon-1 yul=ca-montreal-1 yyz=ca-toronto-1 \
    zrh=eu-zurich-1";
/// Realms whose domain is `oraclecloud<number>.com`.
const NUMBERED_REALMS: &[u8] = &[8, 9, 10, 14, 15, 20, 21, 23, 24, 26, 29, 35, 42, 51, 52];

fn keys() -> impl Iterator<Item = (&'static str, &'static str)> {
    KEYS.split(' ').filter_map(|pair| pair.split_once('='))
}

/// The full name of a region that is given by its name or its key.
pub(crate) fn full_name(text: &str) -> Result<String, String> {
    let given = text.to_ascii_lowercase();
    let is_name = given.contains('-')
        && (given.bytes()).all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    match keys().find(|(key, _)| *key == given) {
        Some((_, name)) => Ok(name.to_owned()),
        None if is_name => Ok(given),
        None => Err("not a region; use a full name like us-ashburn-1".to_owned()),
    }
}

pub(crate) fn key_of(region: &str) -> Option<&'static str> {
    keys().find(|(_, name)| *name == region).map(|(key, _)| key)
}

/// The key of the realm that an OCID belongs to, such as `oc1`.
pub(crate) fn realm(ocid: &str) -> Option<&str> {
    ocid.split('.').nth(2)
}

/// A realm's domain as somebody gave it.
pub(crate) fn domain(text: &str) -> Result<String, String> {
    let plain = (text.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
    match plain && text.contains('.') {
        true => Ok(text.to_ascii_lowercase()),
        false => Err("not a realm's domain; use one like oraclecloud.com".to_owned()),
    }
}

/// The domain of the realm that an OCID belongs to. It is never guessed, since signed requests
/// go there.
pub(crate) fn realm_domain(ocid: &str) -> Option<String> {
    let number: u8 = realm(ocid)?.strip_prefix("oc")?.parse().ok()?;
    Some(match number {
        1 => "oraclecloud.com".to_owned(),
        2 | 3 => "oraclegovcloud.com".to_owned(),
        4 => "oraclegovcloud.uk".to_owned(),
        19 => "oraclecloud.eu".to_owned(),
        _ if NUMBERED_REALMS.contains(&number) => format!("oraclecloud{number}.com"),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_may_be_given_by_key() {
        assert_eq!(full_name("PHX").unwrap(), "us-phoenix-1");
        assert_eq!(full_name("xx-new-1").unwrap(), "xx-new-1");
        assert!(full_name("xyz").is_err() && full_name("a-b.evil/").is_err());
        assert_eq!(key_of("us-ashburn-1"), Some("iad"));
    }

    #[test]
    fn only_known_realms_have_a_domain() {
        let domain = |realm| realm_domain(&format!("ocid1.tenancy.{realm}..a"));
        assert_eq!(domain("oc1").unwrap(), "oraclecloud.com");
        assert_eq!(domain("oc8").unwrap(), "oraclecloud8.com");
        assert_eq!(domain("oc99"), None);
    }
}
