package membership

import (
	"fmt"
	"net"
	"regexp"
	"strconv"
)

var nodeName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// maxAddressBytes is a DNS name and a port.
const maxAddressBytes = 260

// CheckName holds a node's name to what fits an id, a file's name and a certificate.
func CheckName(name string) error {
	if !nodeName.MatchString(name) {
		return fmt.Errorf("%.70q: a node's name is up to 63 letters, digits, dots, dashes and underscores", name)
	}
	return nil
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9._:%-]+$`)

// CheckAddress wants an address that can be dialled.
func CheckAddress(address string) error {
	host, port, err := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(port, 10, 16)
	if err != nil || portErr != nil || !hostName.MatchString(host) || number == 0 || len(address) > maxAddressBytes {
		return fmt.Errorf("%.70q is not HOST:PORT", address)
	}
	return nil
}
