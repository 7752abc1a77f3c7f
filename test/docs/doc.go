// Package docs checks the links between the pages of the manual.
package docs
