# Nested hashes, a growing string, patterns and a forked child.
use strict;
use warnings;

my (%index, $text);
push @{ $index{ $_ % 997 }{ length $_ } }, "$_" x ($_ % 13) for 1 .. 30000;
for my $key (sort keys %index) {
    $text .= join ',', map { @{ $index{$key}{$_} } } sort keys %{ $index{$key} };
}
my $pid = open(my $child, '-|') // die "fork: $!";
if ($pid == 0) {
    %index = ();
    print length($text =~ s/(\d)\1+/<$1>/gr), "\n";
    exit;
}
print unpack('%32C*', $text), ' ', <$child>;
close $child or die "the child failed: $?";
