//! Encodings against values from Ruby, and against Ruby itself.

use std::io::Write;
use std::process::Command;

use md5::{Digest, Md5};

use super::list::Scheme;
use super::*;

fn find(name: &str) -> Encoding {
    Encoding::find(name).unwrap()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The converted bytes in hexadecimal, or the kind of error.
fn transcoded(bytes: &[u8], from: Encoding, to: Encoding, replace: Replace<'_>) -> String {
    let mut out = Vec::new();
    match from.transcode(bytes, to, replace, &mut out) {
        Ok(()) => hex(&out),
        Err(TranscodeError::InvalidByteSequence(_)) => "invalid".to_owned(),
        Err(TranscodeError::UndefinedConversion(_)) => "undefined".to_owned(),
    }
}

/// The characters in hexadecimal, with `!` before each invalid one.
fn listed<'a>(characters: impl Iterator<Item = Result<&'a [u8], &'a [u8]>>) -> String {
    Vec::from_iter(characters.map(|character| character.map_or_else(|invalid| format!("!{}", hex(invalid)), hex)))
        .join(" ")
}

#[test]
fn names_are_rubys() {
    for (name, canonical) in
        [("sjis", "Windows-31J"), ("Binary", "ASCII-8BIT"), ("646", "US-ASCII"), ("cp437", "IBM437")]
    {
        assert_eq!(find(name).name(), canonical);
    }
    assert_eq!(["latin1", "utf8", "shift-jis", "ms932"].map(Encoding::find), [None; 4]);
    let constants = ["Windows_31J", "WINDOWS_31J", "SJIS", "MacRoman", "ISO_8859_1", "Sjis", "UTF8", "646"];
    let names = constants.map(|constant| Encoding::constant(constant).map_or("", Encoding::name));
    assert_eq!(names, ["Windows-31J", "Windows-31J", "Windows-31J", "macRoman", "ISO-8859-1", "", "", ""]);
    let compatible = ["Shift_JIS", "BINARY", "UTF-16LE", "ISO-2022-JP"].map(|name| find(name).is_ascii_compatible());
    assert_eq!(compatible, [true, true, false, false]);
}

#[test]
fn parameters_also_take_web_labels() {
    let labels = "latin1=ISO-8859-1 x-cp1252=Windows-1252 utf8=UTF-8 ascii=UTF-8 shift-jis=Windows-31J x-euc-jp=CP51932 \
                  ks_c_5601-1987=CP949 x-gbk=GBK unicode=UTF-16LE mac=macRoman x-mac-ukrainian=macUkraine koi8=KOI8-R \
                  logical=ISO-8859-8 csiso2022jp=ISO-2022-JP cn-big5=Big5 866=IBM866 dos-874=Windows-874";
    for (label, name) in labels.split(' ').filter_map(|pair| pair.split_once('=')) {
        assert_eq!(Encoding::named(label).map(Encoding::name), Ok(name));
    }
    assert_eq!(Encoding::named("utf-32").unwrap_err(), "`utf-32` has no byte order; write UTF-32LE or UTF-32BE");
    assert!(Encoding::named("iso-2022-kr").is_err());
}

#[test]
fn single_byte_tables_are_rubys_in_both_directions() {
    // The start of the MD5 of what Ruby makes of the bytes from 0x80 on.
    let sums = "
        ISO-8859-1:946c29 ISO-8859-2:60d76c ISO-8859-3:241291 ISO-8859-4:3ac4ed ISO-8859-5:9c25bb ISO-8859-6:528055
        ISO-8859-7:6c5bf5 ISO-8859-8:ac53d3 ISO-8859-9:97defe ISO-8859-10:a457df ISO-8859-11:ffea87 ISO-8859-13:81149f
        ISO-8859-14:da4212 ISO-8859-15:6e77aa ISO-8859-16:46f697 Windows-874:5389f1 Windows-1250:b3194a Windows-1251:382620
        Windows-1252:1f6972 Windows-1253:d75856 Windows-1254:923c33 Windows-1255:1d6764 Windows-1256:f91eeb Windows-1257:56ca81
        TIS-620:535d38 KOI8-R:6ebc22 KOI8-U:0c8b17 IBM437:3a16d9 IBM720:16feff IBM737:2b3f22
        IBM775:6eb4de CP850:f71c04 IBM852:a5aa0a CP852:a5aa0a IBM855:336754 CP855:336754
        IBM857:10b036 IBM860:f45dd2 IBM861:ac5933 IBM862:d0a3da IBM863:a7b4cb IBM865:e22adb
        IBM866:a4435c IBM869:986f13 macRoman:53c441 macCroatian:1e9fae macGreek:4c40b5 macIceland:44487e
        macRomania:67a091 macTurkish:7e986a macCyrillic:320a19 macUkraine:409978";
    for (name, sum) in sums.split_whitespace().filter_map(|pair| pair.split_once(':')) {
        let mut text = Vec::new();
        find(name).transcode(&Vec::from_iter(0x80..=0xff), Encoding::UTF_8, Replace::ALL, &mut text).unwrap();
        assert_eq!(hex(&Md5::digest(&text)[..3]), sum, "{name}");
        for (byte, c) in (0x80..=0xff).zip(String::from_utf8(text).unwrap().chars()).filter(|&(_, c)| c != '\u{fffd}') {
            let c = c.to_string();
            assert_eq!(
                transcoded(c.as_bytes(), Encoding::UTF_8, find(name), Replace::default()),
                hex(&[byte]),
                "{name}"
            );
            assert_eq!(find(name).decode(&[byte]).unwrap(), c, "{name}");
        }
    }
}

#[test]
fn text_converts_to_rubys_bytes_and_back() {
    for (name, text, bytes) in [
        ("Shift_JIS", "表〜ｱ", "955c8160b1"),
        ("Windows-31J", "①～髙\u{e000}", "87408160fbfcf040"),
        ("EUC-JP", "件〜ｱé", "b7efa1c18eb18fabb1"),
        ("eucJP-ms", "①髙\u{e3ac}", "ada18ff4fb8ff5a1"),
        ("CP51932", "①髙", "ada1fce2"),
        ("ISO-2022-JP", "a日本b語", "611b2442467c4b5c1b2842621b2442386c1b2842"),
        ("GB2312", "日志", "c8d5d6be"),
        ("GBK", "鎔€", "e66780"),
        ("GB18030", "日😀", "c8d59439fc36"),
        ("EUC-KR", "한글", "c7d1b1db"),
        ("CP949", "똠", "8c63"),
        ("Big5", "許功═", "b35ca55ca2a4"),
        ("CP950", "€\u{e000}", "a3e1fa40"),
        ("UTF-16", "a😀", "feff0061d83dde00"),
        ("UTF-16LE", "a😀", "61003dd800de"),
        ("UTF-32", "a", "0000feff00000061"),
        ("UTF-32LE", "😀", "00f60100"),
    ] {
        let mut encoded = Vec::new();
        Encoding::UTF_8.transcode(text.as_bytes(), find(name), Replace::default(), &mut encoded).unwrap();
        assert_eq!(hex(&encoded), bytes, "{name}");
        assert_eq!(
            transcoded(&encoded, find(name), Encoding::UTF_8, Replace::default()),
            hex(text.as_bytes()),
            "{name}"
        );
    }
}

#[test]
fn each_option_replaces_only_its_own_fault() {
    let none = Replace::default();
    let options = [none, Replace { invalid: true, ..none }, Replace { with: Some("_"), ..none }, Replace::ALL];
    let cases: [(&[u8], _, _, _); 6] = [
        (b"a\xe3\x81b", "UTF-8", "UTF-16LE", "invalid 6100fdff6200 invalid 6100fdff6200"),
        (b"a\xe3\x81b", "UTF-8", "UTF-8", "61e38162 61efbfbd62 61e38162 61efbfbd62"),
        (b"\xe9", "BINARY", "UTF-8", "undefined undefined 5f efbfbd"),
        (b"\xe9", "US-ASCII", "UTF-8", "invalid efbfbd invalid efbfbd"),
        (b"\x87\x40\x93", "Shift_JIS", "EUC-JP", "undefined undefined invalid 3f3f"),
        (b"\x80", "Windows-1252", "ISO-8859-1", "undefined undefined 5f 3f"),
    ];
    for (bytes, from, to, expected) in cases {
        assert_eq!(options.map(|replace| transcoded(bytes, find(from), find(to), replace)).join(" "), expected);
    }
}

#[test]
fn a_character_that_is_cut_short_is_one_sequence_of_invalid_characters() {
    let cases: [(_, &[u8], _, _); 4] = [
        ("UTF-8", b"\xe3\x81a\xc3\xa9", "!e3 !81 61 c3a9", "!e381 61 c3a9"),
        ("Shift_JIS", b"\x95\x5c\xb1\x95 ", "955c b1 !95 20", "955c b1 !95 20"),
        ("EUC-JP", b"\x8f\xb0\xa1\x8f\xb0", "8fb0a1 !8f !b0", "8fb0a1 !8fb0"),
        ("UTF-16BE", b"\xd8\x3d\0a\0", "!d83d 0061 !00", "!d83d 0061 !00"),
    ];
    for (name, bytes, characters, sequences) in cases {
        assert_eq!(
            [listed(find(name).characters(bytes)), listed(find(name).sequences(bytes))],
            [characters, sequences]
        );
        assert!(!find(name).is_valid(bytes));
    }
}

#[test]
fn padding_after_a_mark_of_utf_16_is_not_a_mark_of_utf_32() {
    assert_eq!(Encoding::marked(b"\xff\xfe\0\0a\0\0\0"), Some(Encoding::UTF_32LE));
    assert_eq!(Encoding::marked(b"\xff\xfe\0\0\0\0\0\0"), Some(Encoding::UTF_16LE));
}

/// The value of a Ruby block for each request, whose words are the block's arguments.
fn ask_ruby(block: &str, requests: &[String]) -> Vec<String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    writeln!(file, "{}", requests.join("\n")).unwrap();
    let script = format!(
        "def text(hex, name) = [hex].pack('H*').force_encoding(name)
         def hex(text) = text.unpack1('H*')
         def transcoded(text, to, **options)
           options[:replace] &&= options[:replace].encode(to) if text.encoding == Encoding.find(to)
           hex(text.encode(to, **options))
         rescue Encoding::InvalidByteSequenceError then 'invalid'
         rescue Encoding::UndefinedConversionError then 'undefined'
         end
         puts(ARGF.map(&:split).map {block})"
    );
    let output = Command::new("ruby").arg("-e").arg(script).arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let answers = Vec::from_iter(String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned));
    assert_eq!(answers.len(), requests.len());
    answers
}

/// Ruby has no converter for two encodings.
fn converted_by_ruby() -> impl Iterator<Item = Encoding> {
    Encoding::all().filter(|encoding| !["IBM864", "Windows-1258"].contains(&encoding.name()))
}

#[test]
#[ignore = "needs ruby"]
fn names_against_ruby() {
    let requests = Vec::from_iter(Encoding::all().map(|encoding| encoding.name().to_owned()));
    let block = "{ |name, | e = Encoding.find(name)
        [e.ascii_compatible?, *e.names - %w[locale external filesystem], *Encoding.constants.select { Encoding.const_get(_1) == e }].join(' ') }";
    for (encoding, answer) in Encoding::all().zip(ask_ruby(block, &requests)) {
        let words = Vec::from_iter(answer.split(' '));
        let (names, constants) = words[1..].split_at(encoding.names().len());
        assert_eq!((words[0], names), (&*encoding.is_ascii_compatible().to_string(), encoding.names()));
        assert!(constants.iter().all(|constant| Encoding::constant(constant) == Some(encoding)), "{answer}");
    }
}

/// Whether a character, given by its bytes or by its meaning, may differ from Ruby's.
fn may_differ(encoding: Encoding, code: &[u8], c: Option<char>) -> bool {
    match encoding.name() {
        // Ruby writes a letter with a point as two bytes.
        "Windows-1255" => matches!(c, Some('\u{fb1d}'..='\u{fb4e}')),
        // Ruby ignores the first of three bytes.
        "CP51932" => code.starts_with(&[0x8f]),
        // Ruby has the edition of 2000, which left some characters in the private use area.
        "GB18030" => matches!(c, Some('\u{1e3f}' | '\u{3000}' | '\u{9fb4}'..='\u{9fbb}' | '\u{e000}'..='\u{fe19}')),
        // Ruby writes a similar character for one that is missing.
        "CP950" => code.is_empty(),
        // The vendors' tables agree only on the ideographs of Big5 itself.
        "Big5-HKSCS" => !(&[0xa4, 0x40][..]..=&[0xc6, 0x7e][..]).contains(&code),
        _ => false,
    }
}

#[test]
#[ignore = "needs ruby"]
fn tables_against_ruby() {
    let drop = Replace { with: Some(""), ..Replace::ALL };
    let block = "{ |text, from, to| text(text, from).encode(to, invalid: :replace, undef: :replace, replace: '').b.split(10.chr, -1).map { hex(_1) }.join(' ') }";
    let characters = Vec::from_iter(('\u{80}'..='\u{ffff}').chain(['😀']).map(|c| c.to_string().into_bytes()));
    let mut differences = Vec::new();
    for encoding in
        converted_by_ruby().filter(|encoding| matches!(encoding.scheme(), Scheme::Single(_) | Scheme::Multi(_)))
    {
        let numbers = (0x80..=0xffff).chain(0x8fa1a1..=0x8fffff).chain(0x8130_8130..=0x8131_ffff);
        let codes = numbers.map(|number| web::Code::new(number).to_vec());
        let codes = Vec::from_iter(codes.filter(|code| code[0] > 0x7f && encoding.sequences(code).eq([Ok(&code[..])])));
        let ways = [(&codes, encoding, Encoding::UTF_8), (&characters, Encoding::UTF_8, encoding)];
        let requests = ways.map(|(texts, from, to)| format!("{} {from} {to}", hex(&texts.join(&b'\n'))));
        for ((texts, from, to), answer) in ways.into_iter().zip(ask_ruby(block, &requests)) {
            assert_eq!(answer.split(' ').count(), texts.len(), "{from} to {to}");
            for (text, expected) in texts.iter().zip(answer.split(' ')) {
                let mut ours = Vec::new();
                from.transcode(text, to, drop, &mut ours).unwrap();
                let (code, meaning) = if from == encoding { (text, &ours) } else { (&ours, text) };
                if hex(&ours) != expected
                    && !may_differ(encoding, code, str::from_utf8(meaning).unwrap().chars().next())
                {
                    differences.push(format!("{} from {from} to {to}: {}, not {expected}", hex(text), hex(&ours)));
                }
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
#[ignore = "needs ruby"]
fn damaged_text_against_ruby() {
    let block = "{ |text, from, to| s = text(text, from)
        chars = s.chars.map { (_1.valid_encoding? ? '' : '!') + hex(_1) }.join(' ')
        options = [{}, {invalid: :replace}, {undef: :replace}, {replace: '_'}, {invalid: :replace, undef: :replace, replace: '<>'}]
        [s.encoding.dummy? || from.start_with?('UTF-32') ? '' : chars, *options.map { transcoded(s, to, **_1) }].join(',') }";
    let none = Replace::default();
    let options = [
        none,
        Replace { invalid: true, ..none },
        Replace { undefined: true, ..none },
        Replace { with: Some("_"), ..none },
        Replace { with: Some("<>"), ..Replace::ALL },
    ];
    let names = "UTF-8 US-ASCII BINARY UTF-16LE UTF-16BE UTF-32LE UTF-32BE UTF-16 UTF-32 Shift_JIS Windows-31J EUC-JP \
                 eucJP-ms ISO-2022-JP GB2312 GBK GB18030 EUC-KR CP949 Big5 ISO-8859-1 Windows-1252 CP850";
    let encodings = Vec::from_iter(names.split(' ').map(find));
    let is_dummy = |encoding: Encoding| matches!(encoding.scheme(), Scheme::Marked(_) | Scheme::Iso2022Jp);
    let mut random = fastrand::Rng::with_seed(24);
    let mut cases = Vec::new();
    while cases.len() < 20_000 {
        let [from, to] = [(); 2].map(|()| *random.choice(&encodings).unwrap());
        if from == to && (is_dummy(from) || from.unit() == 4) {
            continue;
        }
        let text = String::from_iter(
            (0..random.usize(1..5)).filter_map(|_| random.choice(['a', '1', 'é', 'я', '日', 'あ', 'ｱ', '한', '😀'])),
        );
        let mut bytes = Vec::new();
        Encoding::UTF_8.transcode(text.as_bytes(), from, Replace::ALL, &mut bytes).unwrap();
        let at = random.usize(..bytes.len());
        // Ruby's converters for these disagree with its own character tests, or pass on codes that mean nothing.
        let is_inconsistent =
            ["GB18030", "Big5", "CP949", "ISO-2022-JP"].contains(&from.name()) || to.name() == "ISO-2022-JP";
        match random.u8(..4) {
            _ if is_inconsistent => {}
            0 => bytes.truncate(at + 1),
            1 => bytes.insert(at, random.u8(..)),
            2 => bytes[at] = random.u8(..),
            _ => {}
        }
        cases.push((bytes, from, to));
    }
    let requests = Vec::from_iter(cases.iter().map(|(bytes, from, to)| format!("{} {from} {to}", hex(bytes))));
    let mut differences = Vec::new();
    for (((bytes, from, to), request), expected) in cases.iter().zip(&requests).zip(ask_ruby(block, &requests)) {
        // Ruby 3.1 takes a unit of UTF-32 with its highest bit set as valid.
        let characters =
            if is_dummy(*from) || from.unit() == 4 { String::new() } else { listed(from.characters(bytes)) };
        let ours = format!("{characters},{}", options.map(|replace| transcoded(bytes, *from, *to, replace)).join(","));
        if ours != expected {
            differences.push(format!("{request}: {ours} is not {expected}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
