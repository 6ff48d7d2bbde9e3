// A node that fetches several pages at once, and notes the status and title of each.
package main

import (
	"html"
	"regexp"
)

type page struct {
	URL    string `json:"url"`
	Status int    `json:"status"`
	Title  string `json:"title"`
}

var title = regexp.MustCompile(`(?is)<title>(.*?)</title>`)

func node() (delta any, err error) {
	var urls []string
	if err := read("urls", &urls); err != nil {
		return nil, err
	}

	// All are started before any is waited for, so that they overlap.
	calls := make([]call, len(urls))
	for i, url := range urls {
		if calls[i], err = start("http", map[string]string{"url": url}); err != nil {
			return nil, err
		}
	}

	pages := make([]page, len(urls))
	for i, call := range calls {
		var response struct {
			Status int
			Body   string
		}
		if err := call.wait(&response); err != nil {
			return nil, err
		}
		pages[i] = page{URL: urls[i], Status: response.Status}
		if found := title.FindStringSubmatch(response.Body); found != nil {
			pages[i].Title = html.UnescapeString(found[1])
		}
	}
	return map[string]any{"pages": pages}, nil
}

// The host calls `run`, never `main`.
func main() {}
