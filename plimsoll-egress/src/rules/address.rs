//! Which addresses a name may lead to.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use crate::rules::egress::Egress;

/// From IANA's registry of special-purpose addresses, with each prefix's length.
const NOT_PUBLIC: [([u8; 4], u32); 15] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    // Azure's host agent, which is as private as a metadata service.
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

/// Those of a name's addresses that are public, or are on the list themselves.
pub(crate) fn usable(egress: &Egress, found: &[SocketAddr]) -> Vec<SocketAddr> {
    found.iter().copied().filter(|at| is_public(at.ip()) || egress.allows(&(*at).into())).collect()
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(own) => NOT_PUBLIC
            .iter()
            .all(|(top, length)| (own.to_bits() ^ u32::from_be_bytes(*top)) >> (32 - length) != 0),
        IpAddr::V6(own) => match own.segments() {
            // NAT64 leads to the address in its last bits.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
                is_public(Ipv4Addr::from_bits(own.to_bits() as u32).into())
            }
            // Teredo and 6to4 can lead anywhere, and the others are for documentation.
            [0x2001, ..0x200 | 0xdb8, ..] | [0x2002, ..] | [0x3fff, ..0x1000, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(egress: &Egress, addresses: &str) -> usize {
        let found: Vec<_> = addresses
            .split_whitespace()
            .map(|ip| SocketAddr::new(ip.parse().unwrap(), 443))
            .collect();
        usable(egress, &found).len()
    }

    #[test]
    fn only_public_or_listed_addresses_are_used() {
        let by_name = Egress::new().allow_host("example.com").unwrap();
        let private = "0.0.0.0 127.9.9.9 10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 169.254.169.254 \
            100.100.100.200 168.63.129.16 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00:ec2::254 ff02::1 \
            ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2001:0:1::1 fec0::1";
        assert_eq!(kept(&by_name, private), 0);
        assert_eq!(
            kept(&by_name, "1.1.1.1 172.32.0.1 100.128.0.1 2606:4700::1 64:ff9b::101:101"),
            5
        );

        let listed =
            by_name.allow_host("10.1.2.3").unwrap().allow_host("192.168.1.1:8080").unwrap();
        assert_eq!(kept(&listed, private), 1);
    }
}
