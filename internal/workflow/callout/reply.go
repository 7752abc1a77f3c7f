package callout

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/decree/decree/api"
)

// reply has one byte more of the body than a result may have, if there is more.
type reply struct {
	// sent is false if no byte of the request has left.
	sent   bool
	status int
	header http.Header
	body   []byte
}

// text returns the body uncompressed and in UTF-8, under the same limit.
func (r reply) text() (_ []byte, err error) {
	// JSON in UTF-8 is that, whatever charset it is labelled with (RFC 8259, section 11).
	if len(r.body) == 0 || len(r.body) > api.MaxResultBytes || utf8.Valid(r.body) && json.Valid(r.body) {
		return r.body, nil
	}
	var body io.Reader = bytes.NewReader(r.body)
	switch coding := strings.ToLower(r.header.Get("Content-Encoding")); coding {
	case "gzip", "x-gzip":
		body, err = gzip.NewReader(body)
	case "deflate":
		body, err = zlib.NewReader(body)
	case "br", "zstd", "compress":
		err = fmt.Errorf("it is compressed with %s, which was not asked for", coding)
	default:
		return r.decode()
	}
	if err == nil {
		r.body, err = io.ReadAll(io.LimitReader(body, api.MaxResultBytes+1))
	}
	if err != nil {
		return nil, err
	}
	return reply{header: http.Header{"Content-Type": r.header["Content-Type"]}, body: r.body}.text()
}

func (r reply) decode() ([]byte, error) {
	_, parameters, _ := mime.ParseMediaType(r.header.Get("Content-Type")) // a bad one names no charset
	charset, err := htmlindex.Get(parameters["charset"])
	if err != nil {
		charset = encoding.Nop
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(charset.NewDecoder()), r.body)
	return text, err
}
