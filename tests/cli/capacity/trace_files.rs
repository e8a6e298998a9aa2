//! Traces as spreadsheets save them, and traces that are wrong.

use super::*;

const PLAIN: &str = "at_seconds,class,cu_seconds\n0,interactive,1300.5\n45,smoothed,20.125\n90,interactive,7\n";

fn result(trace: impl AsRef<[u8]>) -> String {
    simulate(trace, &["--size", "F2", "--format", "csv"]).ok().out
}

#[test]
fn a_spreadsheet_s_forms_give_the_same_result() {
    let expected = result(PLAIN);
    for trace in [
        format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")),
        PLAIN.replace('\n', "\r"),
        PLAIN.replace(',', "\t").to_uppercase(),
        format!("sep=;\n{}", PLAIN.replace(',', ";").replace('.', ",")),
        format!("Usage, March\n\n{}", PLAIN.replace(',', " , ").replace('\n', "\n,,\n\n")),
        "Note,CU seconds,Class,At seconds\n\"a\nb\",7,interactive,90\n,\"1300,5\",Interactive,0,\nc,20.125,smoothed,45"
            .to_owned(),
    ] {
        assert_eq!(result(&trace), expected, "{trace}");
    }
    let utf16 = format!("\u{feff}{PLAIN}");
    assert_eq!(result(Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes))), expected);
}

#[test]
fn a_bad_row_is_refused_by_its_line() {
    for (row, cause) in [
        ("0,background,-1", "cu_seconds \"-1\" is negative"),
        ("-30,background,1", "at_seconds \"-30\" is negative"),
        ("0,background,NaN", "cu_seconds \"NaN\" is not a plain number"),
        ("0,background,inf", "cu_seconds \"inf\" is above the limit"),
        ("1800000000000,background,1", "at_seconds \"1800000000000\" is above the limit"),
        ("0,background,\"1,234.5\"", "cu_seconds \"1,234.5\" is not a plain number"),
        ("0,background,\"1,234\"", "cu_seconds \"1,234\" could have decimals or a thousands separator"),
        ("0,background,1,5", "the row has more fields than the header"),
        ("0,background", "cu_seconds \"\" is empty"),
        ("0,batch,1", "class \"batch\" is not interactive, background or smoothed"),
    ] {
        for line_end in ["\n", "\r\n"] {
            let trace = format!("{HEADER}0,background,1\n\n{row}\n").replace('\n', line_end);
            simulate(trace, &[]).exits(2).says(&format!("trace.csv: line 4: {cause}"));
        }
    }
}

#[test]
fn a_file_that_is_no_trace_is_refused_with_the_cause() {
    for (trace, cause) in [
        ("", "the header lacks at_seconds, class, cu_seconds"),
        ("at_seconds;class;cost\n0;background;1\n", "the header lacks cu_seconds;"),
        ("at_seconds,class,cu_seconds,Class\n", "names class twice"),
        (HEADER, "no charges"),
        ("PK\u{3}\u{4}\0\0", "save it as CSV"),
        ("at_seconds;class;cu_seconds\n1.500;background;2,5\n", "line 2: at_seconds \"1.500\" could have decimals"),
        ("at_seconds,class,cu_seconds,note\n0,smoothed,1,\"a\n30,smoothed,1,b\n", "line 2: a quote is never closed"),
    ] {
        simulate(trace, &[]).exits(2).says(cause);
    }
}
