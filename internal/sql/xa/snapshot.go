package xa

import (
	"errors"
	"fmt"
	"strings"

	"github.com/decree/decree/api"
)

// BeginSnapshot is the statements that start a read-only transaction with one snapshot.
// MySQL fixes that at once, and PostgreSQL at the first query.
func BeginSnapshot(database api.Database) []string {
	if database == api.Database_mysql {
		return []string{"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"}
	}
	return []string{"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"}
}

// ProofQuery gives one value, with a connection's identity and its server.
func ProofQuery(database api.Database) string {
	if database == api.Database_mysql {
		return "SELECT CONCAT(" + mysqlIdentity + ", ' on ', " + MySQLServer + ")" + mysqlFrom
	}
	return "SELECT concat(" + postgresIdentity + ", ' on ', " + PostgresServer + ")" + postgresFrom
}

// CheckProof tells why a snapshot is not of the server on which the nodes have seen the commits finish.
func CheckProof(proof, identity, server string) error {
	switch on, same := strings.CutPrefix(proof, identity+" on "); {
	case !same:
		return fmt.Errorf("the connection is to another database (%.120s) than the nodes know under that name (%s); see decree resource list", proof, identity)
	case on != server:
		return errors.New("the connection is to a replica or a former primary, which may lack some commits; a snapshot needs the primary")
	default:
		return nil
	}
}
