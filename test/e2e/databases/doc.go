// Package databases tests real nodes together with real PostgreSQL and MariaDB or MySQL servers.
package databases
