server: localhost
sites: [north, south]
