module titles

go 1.24
