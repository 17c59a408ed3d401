"""Runs real programs into real faults, and writes what they print to `tests/data/tool-logs`.

It needs curl, wget, git, rsync, ssh, psql, sqlite3, jq, make, the usual compressors, and Go, Rust, Java, Node, R, Perl
and C++. Every server is its own, on loopback. A log's label is the fault that was provoked.
"""

import hashlib
import json
import os
import re
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

TARGET = Path(__file__).parents[1] / "tests/data/tool-logs"
TRANSIENT, PERMANENT, RESOURCE = "transient", "permanent", "resource"
SOURCES = {
    "Pull.java": """
        import java.net.*; import java.net.http.*; import java.time.Duration; import java.util.*;
        public class Pull { public static void main(String[] a) throws Exception { switch (a[0]) {
          case "url" -> { var c = URI.create(a[1]).toURL().openConnection(); c.setReadTimeout(1000);
            try { c.getInputStream().readAllBytes(); }
            catch (Exception e) { throw new IllegalStateException("part 3", e); } }
          case "client" -> HttpClient.newHttpClient().send(HttpRequest.newBuilder(URI.create(a[1]))
            .timeout(Duration.ofSeconds(1)).build(), HttpResponse.BodyHandlers.ofString());
          case "null" -> System.out.println(new HashMap<String, String>().get("k").length());
          case "zero" -> System.out.println(1 / (a.length - 1));
          case "heap" -> System.out.println(new long[1 << 28].length);
          case "gzip" -> new java.util.zip.GZIPInputStream(new java.io.FileInputStream("page.html")).read();
          case "file" -> java.nio.file.Files.readString(java.nio.file.Path.of("part-9.csv")); } } }""",
    "pull.go": """
        package main
        import ("encoding/json"; "fmt"; "io"; "log"; "net/http"; "os"; "time")
        func main() { switch os.Args[1] {
          case "get":
            r, err := (&http.Client{Timeout: time.Second}).Get(os.Args[2])
            if err == nil && r.StatusCode != 200 { err = fmt.Errorf("unexpected status %s", r.Status) }
            if err == nil { _, err = io.ReadAll(r.Body) }
            log.Fatalf("copying part 3: %v", err)
          case "panic": _, err := http.Get(os.Args[2]); panic(err)
          case "index": fmt.Println([]int{}[len(os.Args)])
          case "nil": var r *http.Response; fmt.Println(r.Status)
          case "json": var v any; log.Fatal(json.Unmarshal([]byte("{1"), &v))
          case "file": _, err := os.Open("part-9.csv"); log.Fatal(err) } }""",
    "pull.rs": """
        use std::io::{Read, Write};
        fn main() -> Result<(), Box<dyn std::error::Error>> { let a: Vec<String> = std::env::args().collect();
          match a[1].as_str() {
            "get" => { let url: Vec<&str> = a[2].split('/').collect();
              let mut s = std::net::TcpStream::connect(url[2])?; write!(s, "GET /{} HTTP/1.0\\r\\n\\r\\n", url[3])?;
              s.read_exact(&mut [0; 4000]).expect("reading the response"); }
            "index" => println!("{}", a[a.len()]),
            "none" => println!("{}", a.get(9).unwrap()),
            "parse" => println!("{}", "n/a".parse::<u32>()?),
            "full" => std::fs::write("/dev/full", "rows").unwrap(),
            _ => drop(std::fs::read("part-9.csv")?) }; Ok(()) }""",
    "pull.js": """
        const [how, url] = process.argv.slice(2);
        if (how === "fetch") fetch(url, {signal: AbortSignal.timeout(1000)}).then(r => {
          if (!r.ok) throw new Error(`Request failed with status code ${r.status}`); return r.text(); });
        if (how === "json") fetch(url).then(r => r.json());
        if (how === "http") require("http").get(url, r => r.on("error", e => { throw e; }).resume());
        if (how === "null") console.log({}.row.id);
        if (how === "module") require("left-padder");
        if (how === "file") require("fs").readFileSync("part-9.csv");
        if (how === "heap") for (const rows = []; ; ) rows.push(new Array(1e6).fill(1));""",
    "crash.cpp": """
        #include <vector>
        int main(int n, char **) { std::vector<char> v; if (n > 1) v.resize(1ul << 46); return v.at(3); }""",
    "Makefile": ".RECIPEPREFIX = >\nall:\n> @$(STEP)\n",
    "page.html": "<html><body>Sign in</body></html>\n",
}
SETUP = """
    javac Pull.java && go build -o go-pull pull.go && rustc -o rust-pull pull.rs && g++ -o crash crash.cpp
    seq 90000 > rows; tar cf rows.tar rows; python3 -m zipfile -c rows.zip rows
    for z in gzip xz bzip2 zstd; do $z -k rows; done
    for f in rows.*; do head -c 9000 $f > cut.${f#rows.}; done
"""
CLIENTS = {
    "curl": ("curl -fsS -m 1 -o got URL", "503 429 404 403 reset refused hang cut"),
    "wget": ("wget -t 1 -T 1 -O got URL", "503 429 404 403 reset refused hang cut"),
    "git": ("git clone URL/repo.git", "503 404 reset refused"),
    "java-url": ("java Pull url URL", "503 429 404 403 reset refused hang"),
    "java-client": ("java Pull client URL", "reset refused hang cut"),
    "go": ("./go-pull get URL", "503 429 404 reset refused hang cut"),
    "go-panic": ("./go-pull panic URL", "reset refused"),
    "rust": ("./rust-pull get URL", "reset refused cut"),
    "node-fetch": ("node pull.js fetch URL", "503 403 reset refused hang cut"),
    "node-http": ("node pull.js http URL", "reset refused cut"),
    "r": ('Rscript -e \'options(timeout=1); download.file("URL", "got")\'', "503 404 refused hang cut"),
    "perl": (
        'perl -MHTTP::Tiny -e \'$r = HTTP::Tiny->new(timeout => 1)->get("URL"); die "@$r{qw(status reason content)}"\'',
        "503 404 hang",
    ),
    "python-curl": (
        'python3 -c \'import subprocess; subprocess.run(["curl", "-sm1", "URL"], check=True)\'',
        "reset refused hang",
    ),
    "python-wget": (
        "python3 -c 'import subprocess; subprocess.run(\"wget -q -t1 URL\", shell=True, check=True)'",
        "refused",
    ),
    "make-curl": ("make STEP='curl -fsS URL'; rm got.part; false", "503 404 reset"),
}
PYTHON = "python3 -c 'import json, urllib.request as u\n{}'".format
OTHERS = {
    TRANSIENT: {
        "rsync-refused": ("rsync rsync://127.0.0.1:CLOSED/data got", "refused"),
        "ssh-reset": ("ssh -F none -p CLOSED 127.0.0.1 true", "refused"),
        "psql-refused": ("psql -h 127.0.0.1 -p CLOSED -c 'select 1'", "refused"),
        "sqlite-locked": (
            "sqlite3 s.db 'begin exclusive' \".shell sqlite3 s.db 'create table t(a)'\"; false",
            "locked",
        ),
        "node-page": ("node pull.js json BASE/502", "not valid JSON"),
        "python-page": ("python3 -c 'import requests; requests.get(\"BASE/502\").json()'", "JSONDecodeError"),
        "checked-then-busy": ("curl -fsS BASE/404; echo 'no output yet, computing it'; curl -fsS BASE/503", "503"),
        "checked-then-reset": ("ls got.done; echo 'starting the download'; wget -nv -t1 BASE/reset", "reset"),
        "python-cache-miss": (PYTHON('try: {}["k"]\nexcept KeyError: u.urlopen("BASE/503")'), "503"),
        "python-clean-up": (PYTHON('try: u.urlopen("BASE/reset")\nfinally: open("tmp/x")'), "reset"),
        "python-own-class": (
            PYTHON('class StoreConnectionError(ConnectionError): pass\nraise StoreConnectionError("lost")'),
            "lost",
        ),
    },
    PERMANENT: {
        **{
            f"{z}-cut": (f"{z} -dc cut.{end} > got", "(?i)end|EOF")
            for z, end in (("gzip", "gz"), ("xz", "xz"), ("bzip2", "bz2"), ("zstd", "zst"))
        },
        **{f"{z}-page": (f"{z} -d < page.html", "format|not a bzip2") for z in ("gzip", "xz", "bzip2", "zstd")},
        "unzip-cut": ("unzip cut.zip", "central.directory"),
        "tar-cut": ("mkdir -p x; tar xf cut.tar -C x", "EOF"),
        "tar-page": ("tar xf page.html", "tar archive"),
        "jq-page": ("jq . page.html", "parse error"),
        "jq-index": ("echo 1 | jq .id", "Cannot index"),
        "iconv": ("printf '\\377' | iconv -f utf-8 -t latin1", "illegal"),
        "sort-missing": ("sort part-9.csv", "No such file"),
        "awk-syntax": ("awk '{print $1' rows", "(?i)syntax|missing|unexpected"),
        "sed-option": ("sed --in-plaice s/a/b/ rows", "unrecognized"),
        "bash-missing": ("bash -ec 'rank_rows rows'", "not found"),
        "make-missing": ("make STEP='rank_rows rows'", "No such file"),
        "sqlite-table": ("sqlite3 s.db 'select * from visits'", "no such table"),
        "sqlite-syntax": ("sqlite3 s.db 'selec 1'", "syntax error"),
        "sqlite-page": ("sqlite3 cut.gz 'select * from t'", "not a database"),
        "reset-then-table": (
            "curl -sS BASE/reset; echo 'fetched from the mirror'; sqlite3 s.db 'delete from t2'",
            "no such table",
        ),
        "busy-then-corrupt": ("curl -fsS BASE/503; echo 'second try done'; gzip -t cut.gz", "end of file"),
        "java-null": ("java Pull null", "NullPointer"),
        "java-zero": ("java Pull zero", "by zero"),
        "java-gzip": ("java Pull gzip", "GZIP"),
        "java-file": ("java Pull file", "NoSuchFile"),
        "java-jar": ("java -jar tally.jar", "jarfile"),
        "go-index": ("./go-pull index", "out of range"),
        "go-nil": ("./go-pull nil", "nil pointer"),
        "go-json": ("./go-pull json", "invalid character"),
        "go-file": ("./go-pull file", "no such file"),
        "rust-index": ("RUST_BACKTRACE=1 ./rust-pull index", "out of bounds"),
        "rust-none": ("./rust-pull none", "None"),
        "rust-parse": ("./rust-pull parse", "InvalidDigit"),
        "rust-file": ("./rust-pull file", "No such file"),
        "node-null": ("node pull.js null", "Cannot read"),
        "node-module": ("node pull.js module", "Cannot find module"),
        "node-file": ("node pull.js file", "ENOENT"),
        "r-package": ("Rscript -e 'library(gaugetools)'", "no package"),
        "r-type": ("Rscript -e 'f <- function(x) x + 1; f(\"a\")'", "non-numeric"),
        "r-file": ("Rscript -e 'read.csv(\"part-9.csv\")'", "cannot open"),
        "perl-module": ("perl -MGauge::Tools -e 1", "locate"),
        "perl-zero": ("perl -e '$n = 0; print 1 / $n'", "division"),
        "cpp-range": ("./crash", "out_of_range|range_check"),
        "python-gzip": (
            'python3 -c \'import subprocess; subprocess.run(["gzip", "-t", "cut.gz"], check=True)\'',
            "end of file",
        ),
    },
    RESOURCE: {
        "java-heap": ("java -Xmx32m Pull heap", "heap space"),
        "node-heap": ("node --max-old-space-size=32 pull.js heap", "heap"),
        "r-memory": ("Rscript -e 'numeric(2^42)'", "cannot allocate"),
        "cpp-memory": ("./crash 1", "bad_alloc"),
        "perl-memory": ("ulimit -v 200000; perl -e '$n = 1e9; $a = \"x\" x $n'", "(?i)out of memory"),
        "xz-memory": ("ulimit -v 100000; xz -9 -T1 -c rows > got", "(?i)memory"),
        "sort-memory": ("ulimit -v 30000; head -c 99M /dev/zero | sort", "memory"),
        "rust-full": ("./rust-pull full", "No space"),
        "gzip-full": ("gzip -c rows > /dev/full", "No space"),
        "dd-full": ("dd if=rows of=/dev/full", "No space"),
    },
}
KEYS = {
    "reset": "(?i)reset|closed|no bytes|EOF|status 56",
    "refused": "(?i)refused|connect|status [47]",
    "hang": "(?i)time.?out|timed out|deadline|status 28",
    "cut": "(?i)closed|EOF|length|aborted|terminated|partial|fill whole",
    "404": "404|(?i:not.?found)",
}


class Faulty(BaseHTTPRequestHandler):
    def do_GET(self):
        fault = self.path.split("/")[1]
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(self.connection.detach())
        elif fault == "hang":
            time.sleep(5)
        else:
            self.send_response(200 if fault == "cut" else int(fault))
            self.send_header("Content-Length", "90000" if fault == "cut" else "13")
            self.end_headers()
            self.wfile.write(b"<html></html>")

    def log_message(self, *_):
        pass


def scenarios(base, closed):
    for client, (command, faults) in CLIENTS.items():
        for fault in faults.split():
            url = f"http://127.0.0.1:{closed}/part" if fault == "refused" else f"{base}/{fault}"
            verdict = PERMANENT if fault in ("403", "404") else TRANSIENT
            yield f"{client}-{fault}", command.replace("URL", url), verdict, KEYS.get(fault, fault)
    for verdict, cases in OTHERS.items():
        for name, (command, key) in cases.items():
            yield name, command.replace("BASE", base).replace("CLOSED", str(closed)), verdict, key


def main():
    server, unused = ThreadingHTTPServer(("127.0.0.1", 0), Faulty), socket.socket()
    unused.bind(("127.0.0.1", 0))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    TARGET.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as home, (TARGET / "labels.jsonl").open("w") as labels:
        for name, text in SOURCES.items():
            Path(home, name).write_text(text)
        subprocess.run(["bash", "-ec", SETUP], cwd=home, env=env, check=True)
        for name, command, verdict, key in scenarios(f"http://127.0.0.1:{server.server_port}", unused.getsockname()[1]):
            script = f"exec 2>&1; echo 'shard 7 of 40: part 2 done'; {command}"
            done = subprocess.run(["bash", "-c", script], cwd=home, env=env, stdout=subprocess.PIPE, errors="replace")
            text = (
                done.stdout.replace(home, "/srv/job").replace(sys.prefix, "/opt/venv").replace(sys.base_prefix, "/usr")
            )
            if done.returncode == 0 or not re.search(key, text):
                print(f"{name} did not fail as it should, and is left out")
                continue
            (TARGET / f"{name}.log").write_text(text)
            is_held_out = hashlib.sha256(name.encode()).digest()[0] % 3 == 0
            code = 128 - done.returncode if done.returncode < 0 else done.returncode
            label = {"file": f"{name}.log", "verdict": verdict, "key": key, "exit_code": code, "held_out": is_held_out}
            print(json.dumps(label), file=labels)


if __name__ == "__main__":
    main()
