# Parses a generated access log into nested hashes, then sorts, reports and expires it.
use strict;
use warnings;

srand(1);
my @words = map { join '', map { chr(97 + rand 16) } 0 .. 2 + rand 8 } 1 .. 3000;
my @log = map {
    sprintf '10.0.%d.%d GET /%s?%s %d', rand 40, rand 250, join('/', map { $words[rand @words] } 0 .. rand 3),
        join('&', map { "$words[rand 30]=$words[rand @words]" } 0 .. rand 4), rand 90000
} 1 .. 70000;

my (%visits, %tree);
for my $line (@log) {
    my ($client, $path, $query, $bytes) = $line =~ m{^(\S+) GET /([^?]*)\?(\S*) (\d+)$} or die $line;
    push @{ $visits{$client} }, { path => $path, bytes => $bytes, query => { split /[&=]/, $query } };
    my $node = \%tree;
    $node = $node->{$_} //= {} for split m{/}, $path;
}

my $report = '';
for my $client (sort keys %visits) {
    my @by_size = sort { $a->{bytes} <=> $b->{bytes} } @{ $visits{$client} };
    $report .= join(',', $client, map { ucfirst($_->{path}) . ':' . join '+', sort keys %{ $_->{query} } } @by_size);
    delete $visits{$client};
}
printf "%d %d %d\n", length $report, unpack('%32N*', $report), scalar keys %tree;
