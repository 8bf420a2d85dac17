// Fetches a URL with the token in $KEY, and prints the protocol and the body's SHA-256.
package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
)

func main() {
	request, err := http.NewRequest("GET", os.Args[1], nil)
	if err != nil {
		log.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer "+os.Getenv("KEY"))
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		log.Fatal(err)
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, reply.Body); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s %x\n", reply.Proto, hash.Sum(nil))
}
