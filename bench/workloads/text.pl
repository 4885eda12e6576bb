# Counts word pairs, wraps paragraphs, and round-trips records through pure-Perl JSON.
use strict;
use warnings;
use JSON::PP;
use Text::Wrap;

srand(2);
my @words = map { join '', map { chr(97 + rand 26) } 0 .. 1 + rand 9 } 1 .. 5000;
my @paragraphs = map { join ' ', map { $words[rand rand @words] } 0 .. 20 + rand 200 } 1 .. 1200;

my %follows;
for my $paragraph (@paragraphs) {
    my @sequence = split ' ', $paragraph;
    $follows{ $sequence[$_ - 1] }{ $sequence[$_] }++ for 1 .. $#sequence;
}
print scalar(map { keys %$_ } values %follows), "\n";
print length(join "\n", map { wrap('', '  ', s/\b(\w)/\u$1/gr) } @paragraphs), "\n";

my $json = JSON::PP->new->canonical;
my @common = (sort keys %follows)[0 .. 400];
print length($json->encode($json->decode($json->encode({ map { $_ => $follows{$_} } @common })))), "\n";
